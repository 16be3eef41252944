"""The sends and receives of buffers on a connected communicator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL, Comm, Datatype, Status

import convertor
from convertor.messages import as_region
from convertor.piecewise import Piecewise, wake_device_of
from convertor.sharing import share
from convertor.standin import Held, arrived_at_once

from .interrupts import shielded
from .plain import is_empty, is_plain, size_at_a_glance
from .point_to_point import PointToPoint, like
from .progress import lock, pending
from .receiving import Receiving, started
from .request import Prequest, Request, abandoned, drive_abandoned
from .slots import SLOT_BYTES
from .transfers import FOREIGN, Exchange, Receive, Send, preferred

_Recv: Any = Comm.Recv


def _wait_or_cancel(receive: Request, status: Status | None, send: Request | None = None) -> None:
    """The caller of a blocking call has no request, so an interrupt must leave none posted."""
    try:
        if send is not None:
            send.Wait()
        receive.Wait(status)
    except KeyboardInterrupt:
        if receive:
            receive.Cancel()
            receive.Wait()
        raise


def _sends(mode: str) -> tuple[Any, Any, Any]:
    """The blocking, immediate and persistent methods of a send mode."""
    name = f"{mode}send".capitalize()
    blocking, immediate, init = (
        getattr(PointToPoint, each) for each in (name, f"I{mode}send", f"{name}_init")
    )
    as_it_is: Callable[..., None] = getattr(Comm, name)
    tokens = (Comm.Issend, Comm.Ssend_init) if mode == "s" else (Comm.Isend, Comm.Send_init)

    def operation(self: Any, buf: Any, dest: int, tag: int, stream: Any, kept: bool) -> Any:
        source = self._in_pieces(buf, dest, stream)
        # A buffered send must return without the receiver, which only MPI's own buffer allows.
        if source is None or (mode == "b" and source.nbytes):
            return None
        return Send(self._channel, source, dest, tag, partial(tokens[kept], self), kept)

    def Isend(self: Any, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> Request:
        if (request := operation(self, buf, dest, tag, stream, False)) is not None:
            request.Start()
            return Request(request, None, None)
        request = immediate(self, buf, dest, tag, stream=stream)
        return request if isinstance(request, Request) else Request(request, Held(buf), None)

    def send(self: Any, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> None:
        eager_bytes = 0 if pending else self._channel.tuning.eager_bytes
        is_small = type(buf) is np.ndarray and 0 < buf.nbytes <= eager_bytes
        if is_small and (message := self._at_once(buf, True, Datatype)) is not None:
            as_it_is(self, message, dest, tag)
            if abandoned:
                drive_abandoned()
        elif 0 < size_at_a_glance(buf) <= eager_bytes:
            blocking(self, buf, dest, tag, stream=stream)
        else:
            Isend(self, buf, dest, tag, stream=stream).Wait()

    def Send_init(self: Any, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> Prequest:
        if (request := operation(self, buf, dest, tag, stream, True)) is None:
            request = init(self, buf, dest, tag, stream=stream)
        return request if isinstance(request, Prequest) else Prequest(request, Held(buf), None)

    return like(blocking, send), like(immediate, Isend), like(init, Send_init)


class Pipelined(Receiving):
    __slots__ = ()

    Send, Isend, Send_init = _sends("")
    Ssend, Issend, Ssend_init = _sends("s")
    Bsend, Ibsend, Bsend_init = _sends("b")
    Rsend, Irsend, Rsend_init = _sends("r")

    def explain(self, message: Any, peer: int) -> str:
        """The protocol that a send of `message` to `peer` would take, and its layout, as text."""
        channel = self._channel
        if peer != PROC_NULL:
            channel.check(peer, 0)
        source, length = self._in_pieces(message, peer, None), channel.tuning.fragment_bytes
        protocol = preferred(channel, source, peer) if source and source.nbytes else "eager"
        if protocol == "direct" and source and channel.peers[peer] != channel.network.rank:
            protocol = protocol if share(source.region) else "pipelined"
        how = {
            "eager": "one MPI message",
            "pipelined": f"MPI messages of {length} bytes, several in flight",
            "shared": f"a ring in shared memory, {min(length, SLOT_BYTES)} bytes at a time",
            "direct": "the receiver reads it where it lies if it can, and else it is pipelined",
        }[protocol]
        return f"protocol {protocol}: {how}\n{convertor.explain(as_region(message, self._order))}"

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
        message = None if pending or op is not None else self._at_once(buf, False, Datatype)
        if message is None or source == PROC_NULL:
            if (
                self._channel.may_share_a_device
                and size_at_a_glance(buf) > self._channel.tuning.eager_bytes
            ):
                wake_device_of(buf)
            _wait_or_cancel(self.Irecv(buf, source, tag, op=op, stream=stream), status)
            return
        status = Status() if status is None else status
        _Recv(self, message, source, tag, status)
        if not (nbytes := status.Get_count()):
            self._follow_token(buf, status)
        elif message is not buf:
            arrived_at_once(message, nbytes, buf)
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
    ) -> Request:
        """Start to receive into any message."""
        return started(self._receive_from(buf, source, tag, op, stream))

    def Recv_init(
        self: Any,
        buf: Any,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> Prequest:
        """A persistent receive into any message."""
        receive = self._receive_from(buf, source, tag, op, stream, persistent=True)
        return Prequest(receive, None, receive.incoming)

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
        receive, send = self._both(sendbuf, dest, sendtag, recvbuf, source, recvtag, op, stream)
        _wait_or_cancel(receive, status, send)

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
        copy = self._copy(buf, dest, stream)
        self.Sendrecv(copy, dest, sendtag, buf, source, recvtag, status, op=op, stream=stream)

    def Isendrecv(
        self: Any,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        """Start to send any message and to receive another."""
        exchange = Exchange(
            *self._both(sendbuf, dest, sendtag, recvbuf, source, recvtag, None, None)
        )
        exchange.Start()
        return Request(exchange, None, None)

    def Isendrecv_replace(
        self: Any,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:
        """Start to send any message and to receive into it."""
        request: Request = self.Isendrecv(
            self._copy(buf, dest, None), dest, sendtag, buf, source, recvtag
        )
        return request

    @shielded
    def _follow_token(self: Any, buf: Any, status: Status) -> None:
        """MPI's own receive has found that the message comes in fragments."""
        receive = self._receive(Comm.Irecv, buf, None, None, False)
        with lock:
            receive.active = True
            receive.matched(Status(status))
        Request(receive, None, receive.incoming).Wait(status)

    def _in_pieces(self, buf: Any, dest: int, stream: Any) -> Piecewise | None:
        """None for a message that goes whole. An empty one cannot, since it would be a token."""
        eager_bytes = self._channel.tuning.eager_bytes
        if dest == PROC_NULL or 0 < size_at_a_glance(buf) <= eager_bytes:
            return None
        try:
            source = Piecewise(buf, True, self._order, self._gpu_aware, stream)
        except FOREIGN:
            if not is_plain(buf, self._order):
                raise
            return Piecewise(b"", True, "C", False, None) if is_empty(buf) else None
        return None if 0 < source.nbytes <= eager_bytes else source

    def _receive_from(
        self: Any, buf: Any, source: int, tag: int, op: Any, stream: Any, persistent: bool = False
    ) -> Receive:
        def post(landing: Any) -> MPI.Request:
            return (Comm.Recv_init if persistent else Comm.Irecv)(self, landing, source, tag)

        buf, op = (None, None) if source == PROC_NULL else (buf, op)
        receive: Receive = self._receive(post, buf, op, stream, persistent)
        return receive

    def _both(
        self: Any,
        sendbuf: Any,
        dest: int,
        sendtag: int,
        recvbuf: Any,
        source: int,
        recvtag: int,
        op: Any,
        stream: Any,
    ) -> tuple[Request, Request]:
        """Neither is posted unless both can be."""
        Comm.Iprobe(self, source, recvtag)  # to check them
        receive = self._receive_from(recvbuf, source, recvtag, op, stream)
        send = self.Isend(sendbuf, dest, sendtag, stream=stream)
        return started(receive), send

    def _copy(self, buf: Any, dest: int, stream: Any) -> Any:
        """The packed bytes of a message that is about to be overwritten."""
        try:
            region = as_region(b"" if dest == PROC_NULL else buf, self._order)
        except FOREIGN:
            if not is_plain(buf, self._order):
                raise
            alone, status = self._channel.network.alone, Status()
            with lock:
                request = alone.Isend(buf, 0)
                alone.Probe(0, 0, status)
                alone.Recv(copy := np.empty(status.Get_elements(MPI.BYTE), np.uint8), 0, 0)
                request.Wait()
            return copy
        return convertor.pack(region, stream=stream)
