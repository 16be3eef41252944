"""What the connected communicators over one group of processes have in common."""

from __future__ import annotations

from collections import defaultdict, deque
from contextlib import suppress
from itertools import count
from typing import Any

from mpi4py import MPI

from convertor.region import Region

from .header import Header
from .offers import Offer, Offered, Own, Remote, accept
from .slots import Filler, Slots

HEADERS = 0  # their tag. Each transfer has two of the others, for its fragments and its answer.

Envelope = tuple[int, int, int]  # a communicator's context, the sender in the network, and a tag


class Network:
    """Freeing a window is collective, which `Free` need not be. So it lives until MPI ends."""

    _all: list[Network] = []  # noqa: RUF012

    def __init__(self, comm: Any) -> None:
        """`comm` becomes its private communicator."""
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        self.private, self.collectives, self.alone = comm, comm.Dup(), comm.Split(comm.rank)
        self.rank, self.group = comm.rank, comm.group
        self.largest_tag: int = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)  # type: ignore[assignment]

        node: Any = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.neighbours = {rank: local for local, rank in enumerate(node.allgather(comm.rank))}
        self.slots = None
        with suppress(MPI.Exception):  # an MPI may be set up without shared windows
            self.slots = Slots(node)
        if not node.allreduce(self.slots is not None, MPI.LAND):
            self.slots = None
        node.Free()
        self.fillers: dict[int, Filler] = defaultdict(Filler)

        self._offered: dict[int, Offered] = defaultdict(Offered)
        # What the direct messages that wait for their receive are, by sender and transfer.
        self.sources: dict[tuple[int, int], Own | Remote] = {}
        self._accepted: dict[int, dict[int, Remote]] = defaultdict(dict)
        self._headers: dict[Envelope, deque[Header]] = {}
        self._transfers = count()

    @classmethod
    def spanning(cls, comm: MPI.Comm) -> Network:
        """The first that has all of its processes, on which they all agree; or a new one."""
        groups = [comm.group, *([comm.remote_group] if isinstance(comm, MPI.Intercomm) else [])]
        try:
            for network in cls._all:
                if not any(MPI.UNDEFINED in network.ranks(group) for group in groups):
                    return network
        finally:
            for group in groups:
                group.free()
        is_inter = isinstance(comm, MPI.Intercomm)
        cls._all.append(
            cls(MPI.Intercomm(comm).Merge() if is_inter else MPI.Intracomm(comm).Split())
        )
        return cls._all[-1]

    @classmethod
    def close_all(cls) -> None:
        """MPICH over libfabric fails to finalise while a window is left."""
        for network in cls._all:
            slots, network.slots = network.slots, None
            if slots:
                slots.close()

    def ranks(self, group: MPI.Group) -> list[int]:
        return group.Translate_ranks(None, self.group)

    def new_transfer(self) -> int:
        return 1 + 2 * (next(self._transfers) % (self.largest_tag // 2))

    def offer(self, peer: int, transfer: int, region: Region) -> Offer | None:
        """What lets `peer` read a direct message, or None if its memory cannot be shared."""
        if peer != self.rank:
            return self._offered[peer].offer(region)
        self.sources[peer, transfer] = Own(region)
        return Offer((0,))

    def announce(self, header: Header, peer: int) -> MPI.Request:
        return MPI.Comm.Isend(self.private, header.encoded(), peer, HEADERS)

    def headers(self, envelope: Envelope) -> deque[Header]:
        """Those that wait under an envelope of which a token has come, so there is one at least."""
        _, peer, _ = envelope
        while envelope not in self._headers:  # it was sent before the token
            message = self.private.Mprobe(peer, HEADERS, status := MPI.Status())
            message.Recv(data := bytearray(status.Get_count()))
            header = Header.parse(data)
            if header.protocol == "direct" and peer != self.rank:
                offer = Offer(header.numbers, header.description)
                self.sources[peer, header.transfer] = accept(self._accepted[peer], offer)
            self._headers.setdefault((header.context, peer, header.tag), deque()).append(header)
        return self._headers[envelope]

    def claim(self, envelope: Envelope) -> Header:
        waiting = self.headers(envelope)
        if len(waiting) == 1:
            del self._headers[envelope]
        return waiting.popleft()
