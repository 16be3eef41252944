"""Requests with mpi4py's interface, whose completion also unpacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from mpi4py import MPI
from mpi4py.MPI import Prequest as MpiPrequest  # `python -m transports` replaces these in `MPI`
from mpi4py.MPI import Request as MpiRequest

from . import waits
from .transfer import Transfer, name_in_errors, start_all

Requests: TypeAlias = "Sequence[Request | MPI.Request]"
Status: TypeAlias = MPI.Status | None
Statuses: TypeAlias = Sequence[MPI.Status] | None
Result = TypeVar("Result")


def _reported(complete: Callable[..., Result], requests: Requests, *options: Any) -> Result:
    """The result of a call of `waits`, which no signal handler can take from the caller.

    Python runs a handler that is due when a compiled call returns, but not when a Python one does.
    So this is the last place where one can raise, as long as its callers make no further call.
    """
    done: list[Any] = []
    try:
        return complete(requests, done, *options)
    except BaseException:
        waits.unreport(done)
        raise


class Request(Transfer):
    """A request whose message must be unpacked, or packed again. `Request()` is a null request.

    It is no subclass of mpi4py's, because `MPI.Request.Waitall` would skip the unpack without a
    word. The methods on lists here take both kinds.
    """

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        name_in_errors(cls)

    def __new__(cls, request: Request | MPI.Request | None = None) -> Any:
        if isinstance(request, Request):
            return request  # two objects could not share one unpack
        theirs = MpiPrequest if issubclass(cls, Prequest) else MpiRequest
        if request and isinstance(request, theirs):
            return request  # nor could they both complete it
        return theirs(request) if request else super().__new__(cls)

    Waitall = staticmethod(waits.Waitall)
    Testall = staticmethod(waits.Testall)

    @staticmethod
    def Waitany(requests: Requests, status: Status = None) -> int:
        """Wait for one to complete, and return its index, or MPI.UNDEFINED if none is active."""
        return _reported(waits.any_of, requests, status, True, False)[0]

    @staticmethod
    def Testany(requests: Requests, status: Status = None) -> tuple[int, bool]:
        """Like `Waitany` without waiting, and with whether it would have returned."""
        return _reported(waits.any_of, requests, status, False, False)[:2]

    @staticmethod
    def Waitsome(requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """Wait for at least one, and return the indices of all that are complete, or None."""
        return _reported(waits.some_of, requests, statuses, True, False)[0]

    @staticmethod
    def Testsome(requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """Like `Waitsome` without waiting, so the list may be empty."""
        return _reported(waits.some_of, requests, statuses, False, False)[0]

    @staticmethod
    def Get_status_all(requests: Requests, statuses: Statuses = None) -> bool:
        """Like `Testall`, but the requests stay active."""
        wanted = _enough(statuses, len(requests))
        return all(each.Get_status(next(wanted, None)) for each in requests)

    @staticmethod
    def Get_status_any(requests: Requests, status: Status = None) -> tuple[int, bool]:
        """Like `Testany`, but the requests stay active."""
        indices = Request.Get_status_some(requests, None if status is None else (status,))
        return indices[0] if indices else MPI.UNDEFINED, indices != []

    @staticmethod
    def Get_status_some(requests: Requests, statuses: Statuses = None) -> list[int] | None:
        """Like `Testsome`, but the requests stay active."""
        states = [_is_complete(each) for each in requests]
        indices = [index for index, state in enumerate(states) if state]
        for index, status in zip(indices, _enough(statuses, len(indices)), strict=False):
            requests[index].Get_status(status)
        return indices if indices or False in states else None

    def wait(self, status: Status = None) -> None:
        """`Wait`. A buffer brings no object."""
        self.Wait(status)

    def test(self, status: Status = None) -> tuple[bool, None]:
        """`Test`, and the object, which a buffer lacks."""
        return self.Test(status), None

    @staticmethod
    def waitall(requests: Requests, statuses: Statuses = None) -> list[Any]:
        """`Waitall`, which returns the objects that have been received."""
        objects: list[Any] = _reported(waits.all_objects, requests, statuses, True)[1]
        return objects

    @staticmethod
    def testall(requests: Requests, statuses: Statuses = None) -> tuple[bool, list[Any] | None]:
        """`Testall`, and the objects."""
        return _reported(waits.all_objects, requests, statuses, False)

    @staticmethod
    def waitany(requests: Requests, status: Status = None) -> tuple[int, Any]:
        """`Waitany`, and the object."""
        return _reported(waits.any_of, requests, status, True, True)[::2]

    @staticmethod
    def testany(requests: Requests, status: Status = None) -> tuple[int, bool, Any]:
        """`Testany`, and the object."""
        return _reported(waits.any_of, requests, status, False, True)

    @staticmethod
    def waitsome(
        requests: Requests, statuses: Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """`Waitsome`, and the objects."""
        return _reported(waits.some_of, requests, statuses, True, True)

    @staticmethod
    def testsome(
        requests: Requests, statuses: Statuses = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """`Testsome`, and the objects."""
        return _reported(waits.some_of, requests, statuses, False, True)

    cancel, free, get_status = Transfer.Cancel, Transfer.Free, Transfer.Get_status
    get_status_all, get_status_any, get_status_some = (
        Get_status_all,
        Get_status_any,
        Get_status_some,
    )

    # A request from a handle has nothing to unpack, so it is mpi4py's.
    fromhandle, fromint, f2py = MPI.Request.fromhandle, MPI.Request.fromint, MPI.Request.f2py

    @property
    def handle(self) -> int:
        """The handle of MPI's request. Completing it through that would skip the unpack."""
        return int(self._mpi.handle)

    def toint(self) -> int:
        """The `handle` as MPI's portable integer."""
        return int(self._mpi.toint())

    def py2f(self) -> int:
        """The `handle` as Fortran has it."""
        return int(self._mpi.py2f())


name_in_errors(Request)


class Prequest(Request):
    """A persistent request, which packs again on each start."""

    __slots__ = ()

    Startall = staticmethod(start_all)
    fromhandle, fromint, f2py = MPI.Prequest.fromhandle, MPI.Prequest.fromint, MPI.Prequest.f2py

    def Start(self) -> None:
        """Start it, with what its message holds now."""
        start_all([self])

    def Pready(self, partition: int) -> None:
        """Pack a partition of a partitioned send, and let MPI send it."""
        self.Pready_list([partition])

    def Pready_range(self, partition_low: int, partition_high: int) -> None:
        """`Pready` for each partition from the low one to the high one, both included."""
        self.Pready_list(range(partition_low, partition_high + 1))

    def Pready_list(self, partitions: Sequence[int]) -> None:
        """`Pready` for each of some partitions."""
        self._ready(partitions)
        self._mpi.Pready_list(list(partitions))

    def Parrived(self, partition: int) -> bool:
        """Whether a partition of a partitioned receive has come. If so, it is in place."""
        if arrived := bool(self._mpi.Parrived(partition)):
            self._arrived([partition])
        return arrived


def _is_complete(request: Request | MPI.Request) -> bool | None:
    """None for a request that is not active."""
    if isinstance(request, Request):
        return request.Get_status() if request._is_active else None
    if not (request and request.Get_status(status := MPI.Status())):
        return False if request else None
    if not isinstance(request, MpiPrequest):
        return True
    try:  # an inactive one counts as complete too
        return MpiRequest.Get_status_any([request])[0] == 0 or None
    except NotImplementedError:  # before MPI 4.1, only its empty status shows that
        return (status.source, status.tag) != (MPI.ANY_SOURCE, MPI.ANY_TAG) or None


def _enough(statuses: Statuses, count: int) -> Iterator[MPI.Status]:
    """As in mpi4py, a list of statuses grows and a tuple takes what fits."""
    if isinstance(statuses, list):
        statuses += [MPI.Status() for _ in range(count - len(statuses))]
    return iter(statuses or ())
