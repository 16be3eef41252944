"""What every method of a wrapped communicator starts from."""

from typing import Any, ClassVar

from mpi4py import MPI

from convertor.messages import as_region
from convertor.standin import SEND, Held, StandIn, at_once, declined, stand_in

from .long_runs import as_derived
from .plain import is_plain
from .request import abandoned, drive_abandoned
from .wire import MOST_ELEMENTS, message_of, unit


class Options:
    """They live on the class, because mpi4py's `Dup` keeps the class and nothing else."""

    __slots__ = ()

    _gpu_aware: ClassVar[bool]
    _order: ClassVar[str]
    _at_once: ClassVar[Any]  # `standin.at_once`, if it suits the order

    def _stand_in(self, message: Any, use: int, op: Any = None, stream: Any = None) -> StandIn:
        if abandoned:
            drive_abandoned()
        standin = stand_in(message, use, self._order, self._gpu_aware, op, stream)
        if standin.nbytes > MOST_ELEMENTS and self._gpu_aware and _needs_derived_type(standin):
            standin = stand_in(as_region(message, self._order), use, "C", False, op, stream)
        return standin

    def _prepare(
        self, message: Any, peer: int, use: int, op: Any, stream: Any
    ) -> tuple[Any, StandIn | None]:
        """What to give MPI for a send or receive, and its stand-in if any, not yet ready."""
        if peer == MPI.PROC_NULL:  # mpi4py does not look at such a message either
            return None, None
        if op is None:
            if is_plain(message, self._order):
                return message, None
            derived = as_derived(message, self._order)
            if derived and (use & SEND or message.flags.writeable):
                return derived, Held(message)
        standin = self._stand_in(message, use, op, stream)
        return message_of(standin), standin

    def _ready(
        self, message: Any, peer: int, use: int, op: Any, stream: Any
    ) -> tuple[Any, StandIn | None]:
        message, standin = self._prepare(message, peer, use, op, stream)
        if standin:
            standin.ready()
        return message, standin


def settled(gpu_aware: bool, order: str) -> dict[str, Any]:
    """The members of a class with these options."""
    quick = at_once if order == "C" else declined
    return {"_gpu_aware": gpu_aware, "_order": order, "_at_once": staticmethod(quick)}


def _needs_derived_type(standin: StandIn) -> bool:
    """MPI is never given one over device memory."""
    return standin.nbytes > MOST_ELEMENTS * unit(standin.element)[1]
