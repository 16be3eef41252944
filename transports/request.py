"""Requests that have work left to do when MPI has done its part."""

from __future__ import annotations

import atexit
import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mpi4py import MPI

from convertor.standin import StandIn

from .wire import deliver

Result = TypeVar("Result")


class Request:
    """A send or receive of a message that had to be packed. It has `MPI.Request`'s methods.

    It is no subclass, because `MPI.Request.Waitall` would skip the unpack without a word. The
    class methods here take both kinds of request.
    """

    __slots__ = ("_receiving", "_request", "_standin")

    def __init__(self, request: MPI.Request, standin: StandIn, *, receiving: bool) -> None:
        self._request, self._receiving = request, receiving
        self._standin: StandIn | None = standin

    def __bool__(self) -> bool:
        return bool(self._request)

    def __eq__(self, other: object) -> bool:
        return self._request == (other._request if isinstance(other, Request) else other)

    __hash__ = None  # type: ignore[assignment]

    def __del__(self) -> None:
        self.Free()

    def Wait(self, status: MPI.Status | None = None) -> bool:
        """Wait for the send or receive to complete."""
        return self._complete(self._request.Wait, status)

    def Test(self, status: MPI.Status | None = None) -> bool:
        """Complete the send or receive if that takes no waiting, and say whether it did."""
        return self._complete(self._request.Test, status)

    def Cancel(self) -> None:
        """Ask MPI to cancel it. It must still be completed."""
        self._request.Cancel()

    def Free(self) -> None:
        """Let it complete unwatched, during later calls."""
        if self._request and self._standin:
            _abandoned.append((self._request, self._standin, self._receiving))
        self._request, self._standin = MPI.Request(), None

    @classmethod
    def Waitall(
        cls, requests: Sequence[Request | MPI.Request], statuses: list[MPI.Status] | None = None
    ) -> bool:
        """Wait for all the requests, ours and mpi4py's, to complete."""
        return _complete_all(MPI.Request.Waitall, requests, statuses)

    @classmethod
    def Testall(
        cls, requests: Sequence[Request | MPI.Request], statuses: list[MPI.Status] | None = None
    ) -> bool:
        """Complete all the requests if that takes no waiting, and say whether it did."""
        return _complete_all(MPI.Request.Testall, requests, statuses)

    def _complete(self, call: Callable[[MPI.Status], Result], status: MPI.Status | None) -> Result:
        status = MPI.Status() if status is None else status
        try:
            result = call(status)
        except MPI.Exception:
            self._finish(None)
            raise
        self._finish(status)
        drive_abandoned()
        return result

    def _finish(self, status: MPI.Status | None) -> None:
        """If MPI is done, deliver what `status` says has arrived. None stands for a failure."""
        if self._standin and not self._request:
            standin, self._standin = self._standin, None
            if self._receiving and status is not None:
                deliver(standin, status)


def _complete_all(
    call: Callable[[list[Any], list[MPI.Status]], bool],
    requests: Sequence[Request | MPI.Request],
    statuses: list[MPI.Status] | None,
) -> bool:
    ours = [(i, request) for i, request in enumerate(requests) if isinstance(request, Request)]
    plain = [each._request if isinstance(each, Request) else each for each in requests]
    statuses = [] if statuses is None else statuses  # mpi4py lengthens it
    try:
        done = call(plain, statuses)
    except MPI.Exception as error:
        # One request's failure must not lose what the others received.
        itemised = error.Get_error_class() == MPI.ERR_IN_STATUS
        for i, request in ours:
            request._finish(statuses[i] if itemised and statuses[i].error == MPI.SUCCESS else None)
        raise
    for i, request in ours if done else ():
        request._finish(statuses[i])
    drive_abandoned()
    return done


# Requests that were freed or dropped, whose buffers MPI may still be using.
_abandoned: deque[tuple[MPI.Request, StandIn, bool]] = deque()


def drive_abandoned() -> None:
    if not _abandoned:
        return
    for _ in range(len(_abandoned)):
        try:
            entry = request, standin, receiving = _abandoned.popleft()
        except IndexError:  # another thread has taken the rest
            return
        status = MPI.Status()
        if not request.Test(status):
            _abandoned.append(entry)
        elif receiving:
            deliver(standin, status)


@atexit.register
def _outlive_the_interpreter() -> None:
    # mpi4py finalises MPI after Python has freed its objects, and sends may go on until then.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_abandoned))
