"""Communicators on which every rank uses this library."""

from typing import Any

from mpi4py import MPI

import convertor
from convertor.messages.parsing import as_region

from .communicator import Communicator, as_kind, wrap
from .core.transfer import progressing


class Connected(Communicator):
    """A wrapped duplicate, whose messages never match those of the communicator it came from."""

    def explain(self, message: Any, peer: int) -> str:
        """The protocol that a send of `message` to `peer` would take, and its layout, as text."""
        peers = self.Get_remote_size() if isinstance(self, MPI.Intercomm) else self.Get_size()
        if peer != MPI.PROC_NULL and not 0 <= peer < peers:
            raise MPI.Exception(MPI.ERR_RANK)
        layout = convertor.explain(as_region(message, self._options.order))
        return f"protocol eager: one MPI message\n{layout}"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a connected communicator cannot be pickled or copied")


def connect(
    comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str | None = None
) -> Connected:
    """A duplicate of `comm` with all that `wrap` gives, and `explain`. The call is collective."""
    wrapped = wrap(comm, gpu_aware=gpu_aware, order=order)
    options = wrapped._options
    return as_kind(progressing(MPI.Comm.Dup)(wrapped), Connected, options.gpu_aware, options.order)
