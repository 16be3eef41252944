"""Requests that have work left to do when MPI has done its part.

A wait is a test, repeated. Inside MPI it would neither drive transfers nor let Ctrl-C through.
"""

from __future__ import annotations

import atexit
import ctypes
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import partial
from typing import Any, TypeAlias

from mpi4py import MPI

from convertor.standin import StandIn, all_arrived, all_ready

from . import polling
from .interrupts import shielded
from .progress import Operation, repeat
from .wire import bytes_received

AnyRequest: TypeAlias = "Request | MPI.Request"
Statuses: TypeAlias = list[MPI.Status] | None


class Request:
    """A send or receive of a message that had to be packed.

    It is no subclass, because `MPI.Request.Waitall` would skip the unpack without a word. The
    class methods here take both kinds of request.
    """

    __slots__ = ("_active", "_incoming", "_outgoing", "_request")

    def __init__(
        self, request: MPI.Request | Operation, outgoing: StandIn | None, incoming: StandIn | None
    ) -> None:
        self._request, self._outgoing, self._incoming = request, outgoing, incoming
        self._active = True

    def __bool__(self) -> bool:
        return bool(self._request)

    def __eq__(self, other: object) -> bool:
        theirs = other._request if isinstance(other, Request) else other
        ours, theirs = (
            r or MPI.REQUEST_NULL if isinstance(r, Operation) else r
            for r in (self._request, theirs)
        )
        return ours == theirs

    __hash__ = None  # type: ignore[assignment]

    def __del__(self) -> None:
        if self._active or self._request:  # a persistent one is MPI's until it is freed
            self.Free()

    def Wait(self, status: MPI.Status | None = None) -> bool:
        """Wait for the send or receive to complete."""
        return repeat(partial(self._test, MPI.Status() if status is None else status))

    @shielded
    def Test(self, status: MPI.Status | None = None) -> bool:
        """Complete the send or receive if that takes no waiting, and say whether it did."""
        return self._test(MPI.Status() if status is None else status)

    def Cancel(self) -> None:
        """Ask MPI to cancel it. It must still be completed."""
        self._request.Cancel()

    def Free(self) -> None:
        """Let it complete unwatched, during later calls."""
        request, self._request = self._request, MPI.Request()
        if self._active and request:
            abandoned.append(Request(request, self._outgoing, self._incoming))
        else:
            request.free()
        self._active, self._outgoing, self._incoming = False, None, None

    free = Free

    @classmethod
    def Waitall(cls, requests: Sequence[AnyRequest], statuses: Statuses = None) -> bool:
        """Wait for all the requests, ours and mpi4py's, to complete."""
        return repeat(_all_tester(requests, statuses))

    @classmethod
    @shielded
    def Testall(cls, requests: Sequence[AnyRequest], statuses: Statuses = None) -> bool:
        """Complete all the requests if that takes no waiting, and say whether it did."""
        return _all_tester(requests, statuses)()

    @classmethod
    def Waitany(cls, requests: Sequence[AnyRequest], status: MPI.Status | None = None) -> int:
        """Wait for one to complete, and return its index, or MPI.UNDEFINED if none is active."""

        def attempt() -> int | None:
            index, decided = cls.Testany(requests, status)
            return index if decided else None

        return repeat(attempt)

    @classmethod
    @shielded
    def Testany(
        cls, requests: Sequence[AnyRequest], status: MPI.Status | None = None
    ) -> tuple[int, bool]:
        """Like `Waitany` without waiting, and with whether it would have returned."""
        plain, status = _plain(requests), MPI.Status() if status is None else status
        try:
            index, done = polling.testany(plain, status)
        except MPI.Exception:
            _finish((each, None) for each in requests if isinstance(each, Request) and not each)
            raise
        request = None if index == MPI.UNDEFINED else requests[index]
        _finish([(request, status)] if isinstance(request, Request) else [])
        return index, done

    @classmethod
    def Waitsome(
        cls, requests: Sequence[AnyRequest], statuses: Statuses = None
    ) -> list[int] | None:
        """Wait for at least one, and return the indices of all that are complete, or None."""

        def attempt() -> list[list[int] | None] | None:
            indices = cls.Testsome(requests, statuses)
            return None if indices == [] else [indices]

        return repeat(attempt)[0]

    @classmethod
    @shielded
    def Testsome(
        cls, requests: Sequence[AnyRequest], statuses: Statuses = None
    ) -> list[int] | None:
        """Like `Waitsome` without waiting, so the list may be empty."""
        # One by one, because MPI's own call, when one fails, does not say which others succeeded.
        indices: list[int] = []
        while True:
            index, none_active = cls.Testany(requests, status := MPI.Status())
            if index == MPI.UNDEFINED:
                return None if none_active and not indices else indices
            if statuses is not None:
                statuses[len(indices) : len(indices) + 1] = [status]
            indices.append(index)

    def _test(self, status: MPI.Status) -> bool:
        try:
            done = polling.test(self._request, status)
        except MPI.Exception:
            _finish([(self, None)])
            raise
        if done:
            _finish([(self, status)])
        return done

    def _deactivate(self) -> None:
        self._active, self._outgoing, self._incoming = False, None, None


class Prequest(Request):
    """A persistent send or receive, which packs again on each start."""

    __slots__ = ()

    def __init__(
        self, request: MPI.Prequest | Operation, outgoing: StandIn | None, incoming: StandIn | None
    ) -> None:
        super().__init__(request, outgoing, incoming)
        self._active = False

    def Start(self) -> None:
        """Start it, with what its message holds now."""
        self.Startall([self])

    @classmethod
    @shielded
    def Startall(cls, requests: Sequence[Prequest | MPI.Prequest]) -> None:
        """Start the requests, ours and mpi4py's, in order. One launch packs all the sends."""
        plain, ours = _plain(requests), [each for each in requests if isinstance(each, Request)]
        for each in ours:
            # MPI may be reading the packed bytes, which a second start would overwrite.
            if each._active or not isinstance(each, Prequest) or not each._request:
                raise MPI.Exception(MPI.ERR_REQUEST)
        standins = (each._outgoing or each._incoming for each in ours)
        all_ready(filter(None, standins), recurring=True)
        if any(isinstance(each._request, Operation) for each in ours):
            for request in plain:
                request.Start()
        else:
            MPI.Prequest.Startall(plain)
        for each in ours:
            each._active = True

    def _deactivate(self) -> None:
        self._active = False


def _finish(completed: Iterable[tuple[Request, MPI.Status | None]]) -> None:
    """MPI is done with these: deliver what each status says has arrived. None is a failure."""
    arrivals, recurring = [], True
    for request, status in completed:
        if request._active:
            if request._incoming and status is not None:
                arrivals.append((request._incoming, bytes_received(status)))
                recurring = recurring and isinstance(request, Prequest)
            request._deactivate()
    if len(arrivals) == 1:
        arrivals[0][0].arrived(0, arrivals[0][1])
    elif arrivals:
        all_arrived(arrivals, recurring=recurring)
    if abandoned:
        drive_abandoned()


def _plain(requests: Sequence[AnyRequest]) -> list[Any]:
    if not isinstance(requests, Sized):  # an iterator would be used up before the unpacking
        raise TypeError(f"requests must be a sequence, got a {type(requests).__name__}")
    return [each._request if isinstance(each, Request) else each for each in requests]


def _all_tester(requests: Sequence[AnyRequest], given: Statuses) -> Callable[[], bool]:
    plain, statuses = _plain(requests), [] if given is None else given  # mpi4py lengthens it
    ours = [(i, request) for i, request in enumerate(requests) if isinstance(request, Request)]

    def test() -> bool:
        try:
            done = polling.testall(plain, statuses)
        except MPI.Exception as error:
            # One request's failure must not lose what the others received.
            itemised = error.Get_error_class() == MPI.ERR_IN_STATUS
            errors = [statuses[i].error if itemised else MPI.ERR_PENDING for i, _ in ours]
            _finish(
                (request, statuses[i] if code == MPI.SUCCESS else None)
                for (i, request), code in zip(ours, errors, strict=True)
                if not request or (isinstance(request, Prequest) and code != MPI.ERR_PENDING)
            )
            raise
        _finish((request, statuses[i]) for i, request in (ours if done else ()))
        return done

    return test


# Requests that were freed or dropped, whose buffers MPI may still be using.
abandoned: deque[Request] = deque()


def drive_abandoned() -> None:
    for _ in range(len(abandoned)):
        try:
            request = abandoned.popleft()
        except IndexError:  # another thread has taken the rest
            return
        status, incoming = MPI.Status(), request._incoming
        try:
            if not request._request.Test(status):
                abandoned.append(request)
                continue
        except Exception as error:  # which is no fault of the present call
            warnings.warn(
                f"a request failed after it was freed: {error}", RuntimeWarning, stacklevel=2
            )
            incoming = None
        if incoming:
            incoming.arrived(0, bytes_received(status))
        request._active = False
        request.Free()  # a persistent one outlives its completion


@atexit.register
def _outlive_the_interpreter() -> None:
    # mpi4py finalises MPI after Python has freed its objects, and sends may go on until then.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(abandoned))
