"""The probes of a connected communicator, and its sends and receives of objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, Comm, Status

from ..core.keeping import keeping
from ..wrapped import point_to_point
from . import calls
from .channel import LENGTH, Matched, channel_of

__all__ = [
    "Improbe", "Iprobe", "Mprobe", "Probe", "bsend", "ibsend", "improbe", "iprobe", "irecv",
    "isend", "issend", "mprobe", "probe", "recv", "send", "sendrecv", "ssend",
]  # fmt: skip


class Message(point_to_point.Message):  # type: ignore[misc]
    """A matched message, which has no handle, since it may have left MPI already."""

    _comm: Any
    _channel: Any
    _matched: Matched | None = None

    def __bool__(self) -> bool:
        return self._matched is not None

    def _pending(self) -> Matched:
        if self._matched is None:
            raise MPI.Exception(MPI.ERR_REQUEST)
        return self._matched

    def Recv(self, buf: Any, status: Any = None, *, op: Any = None, stream: Any = None) -> None:
        """Receive it into any message."""
        calls.receiving(self, buf, op, stream, True, status)

    def Irecv(self, buf: Any, *, op: Any = None, stream: Any = None) -> Any:
        """Start to receive it into any message."""
        return calls.receiving(self, buf, op, stream, False, None)

    def recv(self, status: Status | None = None) -> Any:
        """Receive it as an object."""
        message, self._matched = self._pending().object_message(), None
        return message.recv(status)

    def irecv(self) -> Any:
        """Start to receive it as an object."""
        message, self._matched = self._pending().object_message(), None
        return message.irecv()


def _matching(comm: Any, matched: Matched | None) -> Message | None:
    if matched is None:
        return None
    message = Message(MPI.MESSAGE_NO_PROC if matched.source == MPI.PROC_NULL else None)
    message._comm, message._channel, message._matched = comm, channel_of(comm), matched
    return message


def _probing(waits: bool, matches: bool) -> Callable[..., Any]:
    def probe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Any:
        found = channel_of(self).probe(source, tag, status, waits, matches)
        return _matching(self, found) if matches else found is not None

    return probe


Probe, probe, Iprobe, iprobe = (_probing(waits, False) for waits in (True, True, False, False))
Mprobe, mprobe, Improbe, improbe = (_probing(waits, True) for waits in (True, True, False, False))


def _sending(method: Callable[..., Any]) -> Callable[..., Any]:
    def send(self: Any, obj: Any, dest: int, tag: int = 0) -> Any:
        data = b"" if dest == MPI.PROC_NULL else MPI.pickle.dumps(obj)
        # With a descriptor's length, a probe would take it for one. A space changes no pickle.
        data = bytes(data) + b" " if len(data) == LENGTH else data
        request = method(channel_of(self).comm, (data, MPI.BYTE), dest, tag)
        return None if request is None else keeping(request)

    return send


send, bsend, ssend = map(_sending, (Comm.Send, Comm.Bsend, Comm.Ssend))
isend, ibsend, issend = map(_sending, (Comm.Isend, Comm.Ibsend, Comm.Issend))


def recv(
    self: Any,
    buf: Any = None,
    source: int = ANY_SOURCE,
    tag: int = ANY_TAG,
    status: Status | None = None,
) -> Any:
    return channel_of(self).match_object(source, tag).object_message().recv(status)


def irecv(self: Any, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
    return channel_of(self).receiving_object(buf, source, tag)


def sendrecv(
    self: Any,
    sendobj: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int = ANY_SOURCE,
    recvtag: int = ANY_TAG,
    status: Status | None = None,
) -> Any:
    request = isend(self, sendobj, dest, sendtag)
    try:
        return recv(self, recvbuf, source, recvtag, status)
    finally:
        request.Wait()
