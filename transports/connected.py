"""Communicators on which every rank uses this library, so that sends can overlap their stages."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, cast

import numpy as np
from mpi4py import MPI

from convertor import Region

from .channel import Channel, Tuning
from .collectives import in_place
from .communicator import DERIVING, Communicator, recast, wrap, wrapped_class
from .driving import Objects, after_meeting, driving, finish, meet, with_driving_request
from .ending import prepare_the_end
from .network import Network
from .pipelined import Pipelined
from .plain import is_plain
from .probing import Probing
from .request import Prequest, Request
from .sides import one_for_each_peer, typed_items
from .transfers import FOREIGN

Edges = Sequence[tuple[int, int]]  # each peer, and which of two sides of it

COLLECTIVES = [
    "allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "alltoallw", "bcast",
    "exscan", "gather", "gatherv", "reduce", "reduce_scatter", "reduce_scatter_block", "scan",
    "scatter", "scatterv", "neighbor_allgather", "neighbor_allgatherv", "neighbor_alltoall",
    "neighbor_alltoallv", "neighbor_alltoallw", "barrier",
]  # fmt: skip
# These reach processes that may not use this library, so what they return is only wrapped.
FOREIGN_GROUPS = ["Accept", "Connect", "Spawn", "Spawn_multiple"]
OTHER_BLOCKING = [*FOREIGN_GROUPS, "Disconnect", "Set_info"]


class Connected(Pipelined, Probing, Objects, Communicator):  # type: ignore[misc]
    """What every connected communicator is, besides a wrapped one."""

    def Barrier(self) -> None:
        """Wait for all ranks."""
        finish(MPI.Comm.Ibarrier(self))

    def Alltoallw(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange blocks of different datatypes, in any memory."""
        if in_place(sendbuf):
            meet(self)
            return super().Alltoallw(sendbuf, recvbuf, stream=stream)
        edges = [(peer, 0) for peer in range(len(self._channel.peers))]
        self._exchange_blocks(sendbuf, edges, recvbuf, edges, stream)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a connected communicator cannot be pickled or copied")

    def _with(self, gpu_aware: bool, order: str) -> Connected:
        return _connected(self, gpu_aware, order, self._channel)

    def _exchange_blocks(
        self, sendbuf: Any, destinations: Edges, recvbuf: Any, sources: Edges, stream: Any
    ) -> None:
        """As sends and receives, on a communicator that the user's wildcards cannot see."""
        ours, network = self._channel, self._channel.network
        hidden = _connected(network.collectives, self._gpu_aware, "C", ours.hidden)
        tag = 2 * (ours.context % (network.largest_tag // 2))  # threads use other communicators
        blocks = [
            [
                (block, ours.peers[peer], tag + side)
                for block, (peer, side) in zip(_blocks(message, len(edges)), edges, strict=True)
                if block is not None and peer != MPI.PROC_NULL
            ]
            for message, edges in ((recvbuf, sources), (sendbuf, destinations))
        ]
        receives = [hidden.Recv_init(*each, stream=stream) for each in blocks[0]]
        # Each rank begins with its next one, so that they do not all turn to the same.
        blocks[1].sort(key=lambda each: (each[1] - network.rank - 1) % network.group.size)
        sends = [hidden.Send_init(*each, stream=stream) for each in blocks[1]]
        Prequest.Startall(receives + sends)
        Request.Waitall(receives + sends)


class ConnectedNeighbours(Connected):
    def Neighbor_alltoallw(self: Any, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> None:
        """Exchange blocks of different datatypes with the neighbours, in any memory."""
        # On a short periodic axis both neighbours are one rank. What goes down comes from above.
        sided, (sources, destinations) = isinstance(self, MPI.Cartcomm), self.inoutedges
        outgoing = [(peer, sided and i % 2) for i, peer in enumerate(destinations)]
        incoming = [(peer, sided and 1 - i % 2) for i, peer in enumerate(sources)]
        self._exchange_blocks(sendbuf, outgoing, recvbuf, incoming, stream)


def connect(comm: MPI.Comm, *, gpu_aware: bool | None = None, order: str = "C") -> Connected:
    """A duplicate of `comm` with all that `wrap` gives, and faster protocols. It is collective."""
    wrapped, tuning = wrap(comm, gpu_aware=gpu_aware, order=order), Tuning.from_settings()
    prepare_the_end()
    meet(comm)
    duplicate = MPI.Comm.Dup(wrapped)
    return _connected(duplicate, wrapped._gpu_aware, wrapped._order, _channel(duplicate, tuning))


def _channel(comm: Any, tuning: Tuning) -> Channel:
    network, context = Network.spanning(comm), secrets.randbits(62)
    for _ in range(1 + comm.Is_inter()):  # each group learns the other's, and then both
        MPI.Comm.Allreduce(comm, np.array(context), theirs := np.array(0), MPI.MAX)
        context = max(context, int(theirs))
    group = comm.remote_group if comm.Is_inter() else comm.group
    peers = network.ranks(group)
    group.Free()
    return Channel(network, context, peers, tuning)


def _connected(comm: MPI.Comm, gpu_aware: bool, order: str, channel: Channel) -> Connected:
    connected = recast(comm, _subclass(cast("Any", wrapped_class(comm, gpu_aware, order))))
    connected._channel = channel
    return connected


@cache
def _subclass(base: Any) -> type[Connected]:
    ours = ConnectedNeighbours if issubclass(base, MPI.Topocomm) else Connected
    capitalised = [name.capitalize() for name in COLLECTIVES]
    immediate = [f"I{name}" for name in COLLECTIVES] + ["isend", "issend", "ibsend", "irecv"]
    changes: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys([*COLLECTIVES, *capitalised], after_meeting),
        **dict.fromkeys([*immediate, "Psend_init", "Precv_init"], with_driving_request),
        **{f"{name}_init": _persistent for name in capitalised},
        **dict.fromkeys([*DERIVING, "Dup", "Dup_with_info", "Clone"], _deriving),
        **dict.fromkeys(["Idup", "Idup_with_info"], _duplicating),
        **dict.fromkeys(OTHER_BLOCKING, after_meeting),
    }
    members = {
        name: change(getattr(base, name))
        for name, change in changes.items()
        if hasattr(base, name) and name not in (*vars(Connected), *vars(ours))
    }
    kind = type(base.__name__, (ours, base), members | {"__module__": __package__})
    return cast("type[Connected]", kind)


def _persistent(method: Callable[..., Any]) -> Callable[..., Any]:
    return after_meeting(with_driving_request(method))


def _deriving(method: Callable[..., Any]) -> Callable[..., Any]:
    meeting: Callable[..., None] = MEETINGS.get(method.__name__, _meet_all)

    @wraps(method)
    def derive(self: Connected, *arguments: Any, **keywords: Any) -> Any:
        meeting(self, *arguments, **keywords)
        comm = method(self, *arguments, **keywords)
        if not comm:
            return comm
        return _connected(comm, self._gpu_aware, self._order, _channel(comm, self._channel.tuning))

    return derive


def _duplicating(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def duplicate(self: Connected, *arguments: Any, **keywords: Any) -> Any:
        comm, request = method(self, *arguments, **keywords)
        comm._channel = self._channel.duplicate()
        return comm, driving(request)

    return duplicate


def _meet_all(comm: Connected, *_: Any, **__: Any) -> None:
    meet(comm)


def _meet_group(comm: Connected, group: MPI.Group, tag: int = 0) -> None:
    """The members of a group meet at its first, since the others of `comm` take no part."""
    network = comm._channel.network
    first, *others = network.ranks(group) or [MPI.UNDEFINED]
    if network.rank == first:
        for call in network.collectives.Irecv, network.collectives.Isend:
            for other in others:
                finish(call(bytearray(), other, network.largest_tag))
    elif network.rank in others:
        for call in network.collectives.Isend, network.collectives.Irecv:
            finish(call(bytearray(), first, network.largest_tag))


def _meet_remote(
    comm: Connected, local_leader: int, peer_comm: MPI.Comm, remote_leader: int, tag: int = 0
) -> None:
    meet(comm)
    if comm.rank == local_leader:  # MPI keeps this tag free of the user's messages meanwhile
        request = MPI.Comm.Isend(peer_comm, b"!", remote_leader, tag)
        finish(MPI.Comm.Irecv(peer_comm, bytearray(1), remote_leader, tag))
        finish(request)
    meet(comm)


MEETINGS: dict[str, Callable[..., None]] = {
    "Create_group": _meet_group,
    "Create_intercomm": _meet_remote,
    "Shrink": lambda _: None,  # some ranks have died
}


def _blocks(message: Any, peers: int) -> list[Any]:
    """Each peer's message, or None where that is empty."""
    buffer, counts, displacements, types = typed_items(message)
    lists = one_for_each_peer(counts, displacements, types, peers)
    blocks: list[Any] = []
    for count, displacement, datatype in zip(*lists, types, strict=True):
        try:
            block: Any = Region(b"" if buffer is None else buffer, datatype, count, displacement)
            blocks.append(block if block.size else None)
        except FOREIGN:
            if not is_plain(message, "C"):
                raise
            address = MPI.Get_address(buffer) + displacement
            block = [MPI.buffer.fromaddress(address, 0), count, datatype]
            blocks.append(block if count * datatype.size else None)
    return blocks
