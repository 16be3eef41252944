"""The transport for host memory on one node: two slots in shared memory, behind their link.

The edges to and from a peer share the slots, and a rank packs into the one that it has just
unpacked. Its cache holds those lines, so each crosses between the cores once a step and not twice.
That more than halves the time of a halo where the cores share no cache.

A large edge also has a ring. Its part of the slots has no pages until a step needs them.
"""

from collections import defaultdict
from functools import partial
from typing import Any

from convertor.memory.pointer import Pointer, host_bytes
from convertor.tables import Fragments, Instruction, fragments, moves_in_fragments

from ..node.chunks import HostHandle, host_heap, own_file
from ..node.keepers import keepers
from ..node.mappings import host_memory
from ..node.ranges import rounded_up
from ..node.room import check_room_for_later
from ..node.segment import MemoryFile, release_pages
from .counters import BROKEN, LEFT, Raise
from .errors import PlanError
from .graph import Edge
from .link import LINK_BYTES, Edges, Link, Linked, Links, awaiting, leave_with
from .parts import Bundle, Part, in_a_row
from .rings import CHUNKS, HEADER_BYTES, Announce, Receiver, RingEnd, Sender, Stream
from .transport import Lane, Placed, Setting, Share, Slots

SLOT_ALIGNMENT = 128  # processors fetch cache lines in pairs
# The chunks of a ring are smaller on a larger communicator, so that all rings of a rank fit in the
# cache (transposes).
SMALLEST_CHUNK, LARGEST_CHUNK, ALL_CHUNKS = 32 << 10, 128 << 10, 1 << 20
# Slots that stay in the cache are faster than a ring. So an edge has one only if its like to every
# rank would take this much, and if it would fill the ring twice.
ALL_SLOTS = 8 << 20
# Smaller pieces, on average, take longer to prepare for a ring than many steps take to copy them.
LEAST_UNBUNDLED = 16 << 10


class HostLinks(Links["HostLink"]):
    def announce_exit(self) -> None:
        for link in self.links.copy():
            link.end()


class HostLink(Link):
    """A link that is followed by its slots; or by its rings, and has its slots apart."""

    keeper = HostLinks()

    def __init__(
        self, memory: list[Pointer], pair: Edges, file: MemoryFile, handles: list[HostHandle]
    ) -> None:
        super().__init__(memory, pair[0], is_owner=file is own_file())
        skipped = LINK_BYTES if len(memory) == 1 else 0
        self.slots = memory[-1] + skipped
        self.stride = _stride(pair)
        self._file = file
        self._slots_in_file = handles[-1].chunk_offset + handles[-1].offset + skipped

    def slots_of(self, edge: Edge) -> Slots:
        if edge.sending == self.is_owner:
            return Slots(self.slots + self.stride, -self.stride)
        return Slots(self.slots, self.stride)

    def commit(self, edge: Edge, *slots: int) -> None:
        """Give pages to an edge's bytes in some slots."""
        for slot in slots:
            offset = self.stride * (1 - slot if edge.sending == self.is_owner else slot)
            self._file.commit(self._slots_in_file + offset, edge.nbytes)

    def commit_in_step(self, edge: Edge, slot: int) -> None:
        try:
            self.commit(edge, slot)
        except (MemoryError, OSError) as error:
            if getattr(error, "errno", 0) is None:  # a signal handler's TimeoutError
                raise
            self.end(BROKEN)
            raise PlanError(f"there is no memory to pack {edge}: {error}") from error

    def advance(self) -> bool:
        is_finished = super().advance()
        if is_finished:
            self.slots = Pointer(None, 0)
        return is_finished

    def leave(self) -> None:
        # If the owner was first, it may not call the library for a long time.
        if self.is_freed and not self.is_owner and self.their_state & LEFT:
            release_pages(self.slots.address, 2 * self.stride)
        super().leave()


keepers.append(HostLink.keeper)


class Shared(Linked[HostLink]):
    name = "shared"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        pairs: dict[int, Edges] = defaultdict(tuple)
        for edge in edges:
            pairs[edge.peer] += (edge,)
        rank, size = setting.context.comm.rank, setting.context.size
        share = ALL_CHUNKS >> (size - 1).bit_length()
        self._chunk_bytes = min(max(share, SMALLEST_CHUNK), LARGEST_CHUNK)
        self._ring_bytes = HEADER_BYTES + CHUNKS * self._chunk_bytes
        self._least_streamed = max(ALL_SLOTS // size, 2 * CHUNKS * self._chunk_bytes)
        owned = [pair for peer, pair in pairs.items() if rank < peer]
        super().__init__(owned, [pair for peer, pair in pairs.items() if rank > peer], setting)

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.not_shared or edge.needs("host")

    def _offer(self, pair: Edges) -> HostLink:
        if any(map(self._has_ring, pair)):
            check_room_for_later(2 * _stride(pair))
            memory = [
                host_heap.lease(LINK_BYTES + 2 * self._ring_bytes),
                host_heap.lease(2 * _stride(pair), is_committed=False),
            ]
            for number in range(2):
                header = memory[0] + (LINK_BYTES + number * self._ring_bytes)
                host_bytes(header, HEADER_BYTES).fill(0)
        else:
            memory = [host_heap.lease(LINK_BYTES + 2 * _stride(pair))]
        link = self._new_link(memory, pair, own_file(), [each.owner.handle for each in memory])
        for edge in pair:
            if len(memory) > 1 and not self._has_ring(edge):
                link.commit(edge, 0, 1)
        return link

    def _accept(self, pair: Edges, offer: list[Any]) -> HostLink:
        peer = self.setting.context.node.peers[pair[0].peer]
        handles = list(map(HostHandle._make, offer))
        memory = [host_memory(peer, handle) for handle in handles]
        return self._new_link(memory, pair, peer.file, handles)

    def _new_link(self, *arguments: Any) -> HostLink:
        link = leave_with(self, HostLink(*arguments))
        self.setting.hold(None, 2 * link.stride)
        return link

    def _slots(self, edge: Edge, link: HostLink) -> Slots:
        return link.slots_of(edge)

    def _has_ring(self, edge: Edge) -> bool:
        return edge.nbytes >= self._least_streamed

    def share(self, placed: Placed) -> Share:
        lanes, rings = self.lanes(placed), []
        for pair, link in self.links.items():
            for edge in filter(self._has_ring, pair):
                if streamed := _streamed(lanes[edge]):
                    del lanes[edge]
                else:
                    link.commit(edge, 0, 1)
                rings.append(self._ring_end(edge, link, streamed))
        counters = [(link.address(link.ours), link.rank) for link in self.links.values()]
        packed: list[Instruction] = [Raise(counters)]
        arriving = self._awaiting(receives=True)
        if rings:
            packed.insert(0, Announce(rings))
            arriving.insert(0, Stream(rings))
        return Share([*lanes.values()], (), [packed], [arriving], self._awaiting(receives=False))

    def _ring_end(self, edge: Edge, link: HostLink, streamed: Fragments | None) -> RingEnd:
        ring = (
            link.first + LINK_BYTES + self._ring_bytes * (edge.sending == link.is_owner),
            self._chunk_bytes,
            edge.nbytes,
            streamed,
            self.slots[edge].side(0, edge.nbytes),
            link.address(link.theirs),
            link.rank,
        )
        commit = partial(link.commit_in_step, edge)
        return Sender(commit, *ring) if edge.sending else Receiver(*ring)

    def cancel(self) -> None:
        for link in self.links.values():
            link.end(BROKEN)

    def _awaiting(self, receives: bool) -> list[Instruction]:
        links = [
            link
            for pair, link in self.links.items()
            if any(not edge.sending for edge in pair) == receives
        ]
        return [awaiting(links)] if links else []


def _streamed(lane: Lane) -> Fragments | None:
    """The copies of a lane, if it can move its bytes at any time and in chunks."""
    sending, slots, all_parts = lane
    copies = []
    for number, each, offset in all_parts:
        if isinstance(each, Bundle) and each.size < LEAST_UNBUNDLED * len(each.sizes):
            return None
        for _, part, at in in_a_row(number, each.parts(), offset):
            assert isinstance(part, Part)
            copy, *others = part.copies(slots.side(at, part.size), sending)
            if not (part.is_apart and moves_in_fragments(copy)):
                return None
            # An element must not lie across the end of a chunk, as those of a record may.
            if copy.arithmetic and (others or at % copy.arithmetic.dtype.itemsize):
                return None
            copies.append(copy)
    return fragments(copies, sending, slots.first.address)


def _stride(pair: Edges) -> int:
    return rounded_up(max([edge.nbytes for edge in pair]), SLOT_ALIGNMENT)
