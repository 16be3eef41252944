"""What every method of a wrapped communicator starts from."""

from typing import Any, ClassVar

from mpi4py import MPI

from convertor.region import as_region
from convertor.standin import StandIn, at_once, declined, stand_in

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
        self, message: Any, peer: int, use: int, op: Any = None, stream: Any = None
    ) -> tuple[Any, StandIn | None]:
        """What to give MPI for any message, and its stand-in, which is not ready yet."""
        if peer == MPI.PROC_NULL or (op is None and is_plain(message, self._order)):
            return message, None
        standin = self._stand_in(message, use, op, stream)
        return message_of(standin), standin

    def _packed(self, message: Any, use: int, op: Any, stream: Any) -> tuple[Any, StandIn]:
        """What to give MPI now for a message that is not plain, and its stand-in."""
        standin = self._stand_in(message, use, op, stream)
        standin.ready()
        return message_of(standin), standin

    def _ready(
        self, message: Any, peer: int, use: int, op: Any = None, stream: Any = None
    ) -> tuple[Any, StandIn | None]:
        """What to give MPI now for any message, and its stand-in, if it has one."""
        if peer == MPI.PROC_NULL or (op is None and is_plain(message, self._order)):
            return message, None
        return self._packed(message, use, op, stream)


def settled(gpu_aware: bool, order: str) -> dict[str, Any]:
    """The members of a class with these options."""
    quick = at_once if order == "C" else declined
    return {"_gpu_aware": gpu_aware, "_order": order, "_at_once": staticmethod(quick)}


def _needs_derived_type(standin: StandIn) -> bool:
    """MPI is never given one over device memory."""
    return standin.nbytes > MOST_ELEMENTS * unit(standin.element)[1]
