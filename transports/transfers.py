"""One send or receive on a connected communicator, from its matching to its last byte."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from convertor.piecewise import Piecewise, Reserve
from convertor.standin import StandIn

from . import protocols
from .channel import Channel, is_token
from .header import Header
from .network import Network
from .progress import Operation, Steps
from .slots import SLOT_BYTES
from .wire import buffer_of

# What the convertor raises for a message that only MPI can read, such as one at MPI.BOTTOM.
FOREIGN = TypeError, ValueError, IndexError, BufferError

TOKEN = [b"", MPI.BYTE]

unfinished: set[Operation] = set()


def preferred(channel: Channel, source: Piecewise, dest: int) -> str:
    """The protocol of a message that is not eager, unless something that it needs is lacking."""
    network = channel.network
    if source.nbytes and channel.tuning.same_node and channel.peers[dest] in network.neighbours:
        if source.is_direct or (source.device is None and channel.peers[dest] == network.rank):
            return "direct"
        if network.slots and source.device is None:
            return "shared"
    return "pipelined"


class Send(Operation):
    def __init__(
        self,
        channel: Channel,
        source: Piecewise,
        dest: int,
        tag: int,
        send_token: Callable[..., Any],
        persistent: bool,
    ) -> None:
        channel.check(dest, tag)
        super().__init__(persistent)
        self._channel, self._source = channel, source
        self._dest, self._tag = int(dest), int(tag)
        self._post = self._poster(partial(send_token, TOKEN, dest, tag))

    def _begin(self) -> None:
        channel, source = self._channel, self._source
        network, peer = channel.network, channel.peers[self._dest]
        source.ready()
        header, steps = self._chosen(network, peer, source)
        requests = [network.announce(header, peer), self._post()]
        self.run(_to_the_end(self, self._then(steps, requests)))

    def _chosen(self, network: Network, peer: int, source: Piecewise) -> tuple[Header, Steps]:
        """The preferred protocol, or else the pipelined one."""
        channel, transfer = self._channel, network.new_transfer()
        protocol, length = preferred(channel, source, self._dest), channel.tuning.fragment_bytes
        described = partial(Header, channel.context, self._tag, source.nbytes, transfer)
        if protocol == "shared" and network.slots:
            in_slot = min(length, SLOT_BYTES)
            if ring := network.slots.claim(-(-source.nbytes // in_slot)):
                header = described(in_slot, protocol, tuple([slot.number for slot in ring]))
                return header, protocols.send_shared(network, peer, ring, header, source)
        elif protocol == "direct":
            source.settle()
            if offer := network.offer(peer, transfer, source.region):
                header = described(length, protocol, *offer)
                return header, protocols.send_direct(network, peer, header, source)
        header = described(length)
        return header, protocols.send_pipelined(network, peer, header, source)

    def _then(self, steps: Steps, requests: list[MPI.Request]) -> Steps:
        yield from steps
        while not MPI.Request.Testall(requests):
            yield


class Receive(Operation):
    """MPI is given `landing`, for a message that comes whole.

    Any other goes into `target`: the message itself, or the stand-in that is unpacked in the end.
    """

    def __init__(
        self,
        channel: Channel,
        post: Callable[[Any], MPI.Request],
        landing: Any,
        target: Callable[[], Piecewise],
        incoming: StandIn | None,
        persistent: bool = False,
    ) -> None:
        super().__init__(persistent)
        self._channel, self._landing = channel, landing
        self._post = self._poster(partial(post, landing))
        self._target, self.incoming = target, incoming
        self.header: Header | None = None  # if a probe has claimed it
        self._request: MPI.Request | None = None  # while it is posted

    def Cancel(self) -> None:
        if self._request:
            self._request.Cancel()

    def matched(self, status: MPI.Status, error: MPI.Exception | None = None) -> None:
        self.status, self._request = status, None
        if error or not is_token(status):
            return self.finish(error)
        if isinstance(self.incoming, Reserve):
            self.incoming.bypassed = True
        self.run(_to_the_end(self, self._follow()))

    def _begin(self) -> None:
        self._request = self._post()
        self._channel.watch(self._request, self.matched)

    def _follow(self) -> Steps:
        channel, network = self._channel, self._channel.network
        header = self.header or channel.claim(self.status)
        self.status.Set_elements(MPI.BYTE, header.nbytes)
        if not header.nbytes:
            return
        receive, peer = protocols.RECEIVERS[header.protocol], channel.peers[self.status.source]
        try:
            target = self._target()
        except FOREIGN:
            whole = np.empty(header.nbytes, np.uint8)
            yield from receive(network, peer, header, dense(whole))
            network.alone.Sendrecv(whole, 0, 0, self._landing, 0, 0)
            return
        except Exception:
            yield from receive(network, peer, header, None)  # so that the sender may go on
            raise
        fits = header.nbytes <= target.nbytes
        yield from receive(network, peer, header, target if fits else None)
        if not fits:
            raise MPI.Exception(MPI.ERR_TRUNCATE)


class Exchange(Operation):
    """A receive and a send as one."""

    def __init__(self, receive: Any, send: Any) -> None:
        super().__init__()
        self._receive, self._send = receive, send

    def _begin(self) -> None:
        self.run(self._both())

    def _both(self) -> Steps:
        while not self._send.Test():
            yield
        while not self._receive.Test(self.status):
            yield


def dense(buffer: Any) -> Piecewise:
    """Contiguous host memory to receive into."""
    return Piecewise(buffer, False, "C", False, None)


def dense_stand_in(standin: StandIn) -> Piecewise:
    return dense(buffer_of(standin))


def _to_the_end(operation: Operation, steps: Steps) -> Steps:
    unfinished.add(operation)
    try:
        yield from steps
    finally:
        unfinished.discard(operation)
