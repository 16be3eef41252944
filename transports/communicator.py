"""mpi4py's communicators, taking any message."""

from __future__ import annotations

from functools import cache
from typing import Any, cast

from mpi4py import MPI

from convertor.standin import StandIn, stand_in
from datatypes.arguments import choice
from datatypes.grids import ORDERS

from .awareness import is_cuda_aware
from .plain import is_plain
from .request import Request, drive_abandoned
from .wire import deliver, message_of


class Communicator(MPI.Comm):
    """Each send is one ordinary MPI message, posted before the call returns, so order is MPI's."""

    _gpu_aware: bool
    _order: str

    def Send(self, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> None:
        message, _standin = self._prepare(buf, dest, stream, sending=True)
        super().Send(message, dest, tag)
        drive_abandoned()

    def Recv(
        self,
        buf: Any,
        source: int = MPI.ANY_SOURCE,
        tag: int = MPI.ANY_TAG,
        status: MPI.Status | None = None,
        *,
        stream: Any = None,
    ) -> None:
        message, standin = self._prepare(buf, source, stream, sending=False)
        status = MPI.Status() if standin and status is None else status
        super().Recv(message, source, tag, status)
        _received(standin, status)

    def Sendrecv(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = MPI.ANY_SOURCE,
        recvtag: int = MPI.ANY_TAG,
        status: MPI.Status | None = None,
        *,
        stream: Any = None,
    ) -> None:
        incoming, standin = self._prepare(recvbuf, source, stream, sending=False)
        outgoing, _sent = self._prepare(sendbuf, dest, stream, sending=True)
        status = MPI.Status() if standin and status is None else status
        super().Sendrecv(outgoing, dest, sendtag, incoming, source, recvtag, status)
        _received(standin, status)

    def Isend(  # type: ignore[override]
        self, buf: Any, dest: int, tag: int = 0, *, stream: Any = None
    ) -> Request | MPI.Request:
        message, standin = self._prepare(buf, dest, stream, sending=True)
        request = super().Isend(message, dest, tag)
        return Request(request, standin, receiving=False) if standin else request

    def Irecv(  # type: ignore[override]
        self, buf: Any, source: int = MPI.ANY_SOURCE, tag: int = MPI.ANY_TAG, *, stream: Any = None
    ) -> Request | MPI.Request:
        message, standin = self._prepare(buf, source, stream, sending=False)
        request = super().Irecv(message, source, tag)
        return Request(request, standin, receiving=True) if standin else request

    def _prepare(
        self, message: Any, peer: int, stream: Any, *, sending: bool
    ) -> tuple[Any, StandIn | None]:
        """What to give MPI, and the stand-in to hold meanwhile, if there is one."""
        if peer == MPI.PROC_NULL:  # mpi4py does not look at such a message either
            return None, None
        if is_plain(message, self._order):
            return message, None
        drive_abandoned()
        standin = stand_in(message, self._order, sending, self._gpu_aware, stream)
        return message_of(standin), standin


def _received(standin: StandIn | None, status: MPI.Status | None) -> None:
    if standin and status is not None:
        deliver(standin, status)
    drive_abandoned()


def wrap(comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str = "C") -> Communicator:
    """`comm`, taking any message. The call is local, and the peers may be plain mpi4py or C.

    Device messages are staged through pinned memory unless MPI is known to be CUDA-aware, or
    `gpu_aware` says that it is. The elements of a bare array travel in `order`, "C" or "F".
    """
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, got {type(comm).__name__}")
    if not comm:
        raise ValueError("comm is COMM_NULL: it was freed, or this rank is not part of it")
    if gpu_aware not in (None, True, False):
        raise TypeError(f"gpu_aware must be True, False or None, got {gpu_aware!r}")
    aware = is_cuda_aware() if gpu_aware is None else bool(gpu_aware)
    base = next(kind for kind in type(comm).__mro__ if kind.__module__ == MPI.__name__)
    return _subclass(base, aware, choice("order", order, ORDERS))(comm)


@cache
def _subclass(base: type[MPI.Comm], gpu_aware: bool, order: str) -> type[Communicator]:
    # The options live on the class, because mpi4py's `Dup` keeps the class and nothing else.
    bases = (Communicator,) if base is MPI.Comm else (Communicator, base)
    options = {"_gpu_aware": gpu_aware, "_order": order, "__module__": __package__}
    return cast("type[Communicator]", type(base.__name__, bases, options))
