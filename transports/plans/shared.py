"""The transport for host memory on one node: two slots in shared memory, behind their link.

The edges to and from a peer share the slots, and a rank packs into the one that it has just
unpacked. Its cache holds those lines, so each crosses between the cores once a step and not twice.
That more than halves the time of a halo where the cores share no cache.

A large edge also has a ring. Its part of the slots has no pages until a step needs them.
"""

from collections import defaultdict
from functools import partial

from convertor.memory.pointer import Pointer, host_bytes
from convertor.tables import Instruction, Side, fragments, moves_in_fragments
from datatypes.layout import Run

from ..node.chunks import HostHandle, host_heap, own_file
from ..node.context import Context
from ..node.keepers import keepers
from ..node.mappings import host_memory
from ..node.ranges import rounded_up
from ..node.room import check_room
from ..node.segment import MemoryFile, release_pages
from .counters import BROKEN, LEFT, Raise
from .errors import PlanError
from .graph import Edge
from .link import LINK_BYTES, Edges, Link, Links, awaiting, connect, leave_with
from .pieces import Entry
from .rings import CHUNKS, HEADER_BYTES, Announce, Receiver, RingEnd, Sender, Stream
from .transport import Setting, Slots, Transport

SLOT_ALIGNMENT = 128  # processors fetch cache lines in pairs
# The chunks of a ring are smaller on a larger communicator, so that all rings of a rank fit in the
# cache (transposes).
SMALLEST_CHUNK, LARGEST_CHUNK, ALL_CHUNKS = 32 << 10, 128 << 10, 1 << 20
# Slots that stay in the cache are faster than a ring. So an edge has one only if its like to every
# rank would take this much, and if it would fill the ring twice.
ALL_SLOTS = 8 << 20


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

    def commit(self, edge: Edge, slot: int) -> None:
        """Give pages to an edge's bytes in one slot."""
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


class Shared(Transport):
    name = "shared"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        pairs: dict[int, Edges] = defaultdict(tuple)
        for edge in edges:
            pairs[edge.peer] += (edge,)
        context = setting.context
        self._chunk_bytes = _chunk_bytes(context)
        offering = [pair for peer, pair in pairs.items() if context.comm.rank < peer]
        accepting = [pair for peer, pair in pairs.items() if context.comm.rank > peer]
        self._links, self.refusals = connect(
            offering, accepting, context, self._offer, self._accept
        )
        self._rings: list[RingEnd] = []
        for pair, link in self._links.items():
            for edge in pair:
                self.slots[edge] = link.slots_of(edge)
                if _streams(edge):
                    self._add_ring(edge, link)

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.not_shared or edge.needs("host")

    def _offer(self, pair: Edges) -> HostLink:
        if any(map(_streams, pair)):
            check_room(2 * _stride(pair))
            memory = [
                host_heap.lease(LINK_BYTES + 2 * self._ring_bytes),
                host_heap.lease(2 * _stride(pair), is_committed=False),
            ]
            for number in range(2):
                header = memory[0] + (LINK_BYTES + number * self._ring_bytes)
                host_bytes(header, HEADER_BYTES).fill(0)
        else:
            memory = [host_heap.lease(LINK_BYTES + 2 * _stride(pair))]
        link = HostLink(memory, pair, own_file(), [each.owner.handle for each in memory])
        for edge in pair:
            if len(memory) > 1 and not _streams(edge):
                link.commit(edge, 0)
                link.commit(edge, 1)
        return leave_with(self, link)

    def _accept(self, pair: Edges, handles: list[HostHandle]) -> HostLink:
        peer = self.setting.context.node.peers[pair[0].peer]
        memory = [host_memory(peer, handle) for handle in handles]
        return leave_with(self, HostLink(memory, pair, peer.file, handles))

    @property
    def _ring_bytes(self) -> int:
        return HEADER_BYTES + CHUNKS * self._chunk_bytes

    def _add_ring(self, edge: Edge, link: HostLink) -> None:
        slots = self.slots[edge] = self.slots[edge]._replace(unpacked=range(edge.nbytes))
        copies = [
            copy
            for _, part, offset in edge.packed
            for copy in part.copies(slots.side(offset, part.size), edge.sending)
        ]
        ring = (
            link.first + LINK_BYTES + self._ring_bytes * (edge.sending == link.is_owner),
            self._chunk_bytes,
            edge.nbytes,
            fragments(copies, edge.sending, slots.first.address),
            slots.side(0, edge.nbytes),
            link.address(link.theirs),
            link.rank,
        )
        commit = partial(link.commit_in_step, edge)
        self._rings.append(Sender(commit, *ring) if edge.sending else Receiver(*ring))

    def packed(self, stage: int) -> list[Instruction]:
        found: list[Instruction] = []
        if stage == 0:
            if self._rings:
                found.append(Announce(self._rings))
            links = self._links.values()
            found.append(Raise([(link.address(link.ours), link.rank) for link in links]))
        return found

    def arriving(self, stage: int) -> list[Instruction]:
        found: list[Instruction] = []
        if stage == 0:
            if self._rings:
                found.append(Stream(self._rings))
            found += self._awaiting(receives=True)
        return found

    def after(self) -> list[Instruction]:
        return self._awaiting(receives=False)

    def cancel(self) -> None:
        for link in self._links.values():
            link.end(BROKEN)

    def free(self) -> None:
        for link in self._links.values():
            link.is_freed = True

    def _awaiting(self, receives: bool) -> list[Instruction]:
        links = [
            link
            for pair, link in self._links.items()
            if any(not edge.sending for edge in pair) == receives
        ]
        return [awaiting(links)] if links else []


def may_stream(entries: list[Entry], sending: bool, context: Context) -> bool:
    """Whether this end of an edge is large, and can move its bytes at any time and in chunks."""
    least = max(ALL_SLOTS // context.size, 2 * CHUNKS * _chunk_bytes(context))
    if sum(entry.region.size for entry in entries) < least:
        return False
    for entry in entries:
        for part in entry.parts:
            if part.device or not part.is_apart:
                return False
            copies = part.copies(Side(Run(part.size), Pointer(None, 0)), sending)
            # The elements of a later part, or of a record, may lie across the end of a chunk.
            if copies[0].arithmetic and len(entry.parts) + len(copies) > 2:
                return False
            if not moves_in_fragments(copies[0]):
                return False
    return True


def _streams(edge: Edge) -> bool:
    return all(end.may_stream for end in edge.ends)


def _chunk_bytes(context: Context) -> int:
    share = ALL_CHUNKS >> (context.size - 1).bit_length()
    return min(max(share, SMALLEST_CHUNK), LARGEST_CHUNK)


def _stride(pair: Edges) -> int:
    return rounded_up(max([edge.nbytes for edge in pair]), SLOT_ALIGNMENT)
