"""The probes of a connected communicator, and the messages that they match."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL, Comm, Status

from .header import Header
from .options import settled
from .point_to_point import Message
from .progress import lock, step, until
from .receiving import Receiving, started
from .request import Request


class Probing(Receiving):
    __slots__ = ()

    def Iprobe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Whether a message has come."""
        step()
        with lock:
            found = Comm.Iprobe(self, source, tag, status)
            if found and status is not None:
                self._channel.probed(status, matched=False)
        return found

    def Probe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> bool:
        """Wait for a message."""
        until(lambda: self.Iprobe(source, tag, status))
        return True

    def Improbe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Matched | None:
        """Match a message if one has come."""
        step()
        status = Status() if status is None else status
        with lock:
            if (found := Comm.Improbe(self, source, tag, status)) is None:
                return None
            message = _matched_class(self._gpu_aware, self._order)(found)
            message._channel = self._channel
            message._header = self._channel.probed(status, matched=True)
        return message

    def Mprobe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Matched:
        """Wait for a message and match it, to be received into any message."""
        message: Matched = until(lambda: self.Improbe(source, tag, status))
        return message


class Matched(Receiving, Message):
    """A matched message."""

    _header: Header | None

    def Recv(
        self, buf: Any, status: Status | None = None, *, op: Any = None, stream: Any = None
    ) -> None:
        self.Irecv(buf, op=op, stream=stream).Wait(status)

    def Irecv(self, buf: Any, *, op: Any = None, stream: Any = None) -> Request:  # type: ignore[override]
        buf, op = (None, None) if self._peer() == PROC_NULL else (buf, op)
        receive = self._receive(partial(MPI.Message.Irecv, self), buf, op, stream, False)
        receive.header = self._header
        return started(receive)


@cache
def _matched_class(gpu_aware: bool, order: str) -> type[Matched]:
    return type("Message", (Matched,), settled(gpu_aware, order))
