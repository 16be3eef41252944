"""Communicators on which every rank uses this library."""

from typing import Any

from mpi4py import MPI

import convertor

from .communicator import Communicator, wrap
from .core.argument import Use, argument_of
from .core.transfer import progressing
from .wrapping import as_kind


class Connected(Communicator):
    """A wrapped duplicate, whose messages never match those of the communicator it came from."""

    def explain(self: Any, message: Any, peer: int) -> str:
        """The protocol that a send of `message` to `peer` would take, and its layout, as text."""
        peers = self.Get_remote_size() if isinstance(self, MPI.Intercomm) else self.Get_size()
        if peer != MPI.PROC_NULL and not 0 <= peer < peers:
            raise MPI.Exception(MPI.ERR_RANK)
        layout = convertor.explain(
            argument_of(message, self._options.order, Use.SEND, None, None).region
        )
        return f"protocol eager: one MPI message\n{layout}"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a connected communicator cannot be pickled or copied")


def connect(comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str | None = None) -> Any:
    """A duplicate of `comm` with all that `wrap` gives, and `explain`. The call is collective."""
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
    wrapped = wrap(comm, gpu_aware=gpu_aware, order=order)
    options = wrapped._options
    return as_kind(progressing(MPI.Comm.Dup)(wrapped), Connected, options.gpu_aware, options.order)
