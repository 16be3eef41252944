"""Sends and receives of any message.

Each send is one ordinary MPI message, posted before the call returns, so order is MPI's, and no
request needs us in order to make progress.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL, Comm, Datatype, Status

from convertor.standin import APART, BRIEFLY, RECEIVE, SEND, StandIn, arrived_at_once, is_dense

from .options import Options, settled
from .plain import is_plain
from .request import AnyRequest, Prequest, Request, abandoned, drive_abandoned
from .wire import bytes_received, message_of

_Recv: Any = Comm.Recv


def like(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Any:
    ours.__name__, ours.__qualname__ = theirs.__name__, theirs.__qualname__
    ours.__doc__ = theirs.__doc__
    return ours


def _blocking_send(send: Callable[..., None]) -> Any:
    def method(self: Options, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> None:
        message = self._at_once(buf, True, Datatype)
        if message is None:
            message, _held = self._ready(buf, dest, SEND | BRIEFLY, None, stream)
        send(self, message, dest, tag)
        if abandoned:
            drive_abandoned()

    return like(send, method)


def _immediate_send(send: Callable[..., MPI.Request]) -> Any:
    def method(
        self: Options, buf: Any, dest: int, tag: int = 0, *, stream: Any = None
    ) -> AnyRequest:
        if self._order == "C" and is_dense(buf, Datatype):
            return send(self, buf, dest, tag)
        message, outgoing = self._ready(buf, dest, SEND | BRIEFLY, None, stream)
        request = send(self, message, dest, tag)
        return Request(request, outgoing, None) if outgoing else request

    return like(send, method)


def _persistent_send(init: Callable[..., Any]) -> Any:
    def method(
        self: Options, buf: Any, dest: int, tag: int = 0, *, stream: Any = None
    ) -> Prequest | MPI.Prequest:
        message, outgoing = self._prepare(buf, dest, SEND, None, stream)
        request = init(self, message, dest, tag)
        return Prequest(request, outgoing, None) if outgoing else request

    return like(init, method)


class PointToPoint(Options):
    __slots__ = ()

    Send = _blocking_send(Comm.Send)
    Ssend = _blocking_send(Comm.Ssend)
    Bsend = _blocking_send(Comm.Bsend)
    Rsend = _blocking_send(Comm.Rsend)
    Isend = _immediate_send(Comm.Isend)
    Issend = _immediate_send(Comm.Issend)
    Ibsend = _immediate_send(Comm.Ibsend)
    Irsend = _immediate_send(Comm.Irsend)
    Send_init = _persistent_send(Comm.Send_init)
    Ssend_init = _persistent_send(Comm.Ssend_init)
    Bsend_init = _persistent_send(Comm.Bsend_init)
    Rsend_init = _persistent_send(Comm.Rsend_init)

    def Recv(
        self: Any,
        buf: Any,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> None:
        """Receive into any message. With `op`, combine with what it holds."""
        message = self._at_once(buf, False, Datatype) if op is None else None
        if message is None:
            message, incoming = self._ready(buf, source, RECEIVE | BRIEFLY, op, stream)
            status = Status() if incoming and status is None else status
            _Recv(self, message, source, tag, status)
            return _received(incoming, status)
        if message is buf:
            _Recv(self, buf, source, tag, status)
        else:
            status = Status() if status is None else status
            _Recv(self, message, source, tag, status)
            arrived_at_once(message, status.Get_count(), buf)
        if abandoned:
            drive_abandoned()

    def Irecv(
        self: Any,
        buf: Any,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> AnyRequest:
        """Start to receive into any message."""
        if op is None and self._order == "C" and is_dense(buf, Datatype):
            return Comm.Irecv(self, buf, source, tag)
        message, incoming = self._ready(buf, source, RECEIVE, op, stream)
        request = Comm.Irecv(self, message, source, tag)
        return Request(request, None, incoming) if incoming else request

    def Recv_init(
        self: Any,
        buf: Any,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> Prequest | MPI.Prequest:
        """A persistent receive into any message."""
        message, incoming = self._prepare(buf, source, RECEIVE, op, stream)
        request = Comm.Recv_init(self, message, source, tag)
        return Prequest(request, None, incoming) if incoming else request

    def Sendrecv(
        self: Any,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> None:
        """Send any message and receive another."""
        recvbuf, incoming = self._ready(recvbuf, source, RECEIVE | BRIEFLY, op, stream)
        sendbuf, _held = self._ready(sendbuf, dest, SEND | BRIEFLY, None, stream)
        status = Status() if incoming and status is None else status
        Comm.Sendrecv(self, sendbuf, dest, sendtag, recvbuf, source, recvtag, status)
        _received(incoming, status)

    def Sendrecv_replace(
        self: Any,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
        status: Status | None = None,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> None:
        """Send any message and receive into it."""
        if dest == source == PROC_NULL or (op is None and is_plain(buf, self._order)):
            Comm.Sendrecv_replace(self, buf, dest, sendtag, source, recvtag, status)
            return
        # Two stand-ins, since MPI would copy the message aside itself, and on the host.
        incoming = self._stand_in(buf, RECEIVE | APART, op, stream)
        incoming.ready()
        sendbuf, _held = self._ready(buf, dest, SEND | BRIEFLY, None, stream)
        status = Status() if status is None else status
        Comm.Sendrecv(self, sendbuf, dest, sendtag, message_of(incoming), source, recvtag, status)
        _received(incoming, status)

    def Mprobe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        """Wait for a message and match it, to be received into any message."""
        return _message_class(self._gpu_aware, self._order)(Comm.Mprobe(self, source, tag, status))

    def Improbe(
        self: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        """Match a message if one has come."""
        matched = Comm.Improbe(self, source, tag, status)
        return None if matched is None else _message_class(self._gpu_aware, self._order)(matched)


class Message(Options, MPI.Message):
    """A matched message."""

    def Recv(
        self, buf: Any, status: Status | None = None, *, op: Any = None, stream: Any = None
    ) -> None:
        message, incoming = self._ready(buf, self._peer(), RECEIVE, op, stream)
        status = Status() if incoming and status is None else status
        super().Recv(message, status)
        _received(incoming, status)

    def Irecv(self, buf: Any, *, op: Any = None, stream: Any = None) -> AnyRequest:  # type: ignore[override]
        message, incoming = self._ready(buf, self._peer(), RECEIVE, op, stream)
        request = super().Irecv(message)
        return Request(request, None, incoming) if incoming else request

    def _peer(self) -> int:
        return PROC_NULL if self == MPI.MESSAGE_NO_PROC else ANY_SOURCE


@cache
def _message_class(gpu_aware: bool, order: str) -> type[Message]:
    return type("Message", (Message,), settled(gpu_aware, order))


def _received(incoming: StandIn | None, status: Status | None) -> None:
    if incoming and status is not None:
        incoming.arrived(0, bytes_received(status))
    if abandoned:
        drive_abandoned()
