"""The transport for all else: an MPI message for each fragment of an edge."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import Any
from weakref import WeakSet

from mpi4py import MPI

from convertor.memory.pointer import Pointer
from convertor.tables import Side
from datatypes.layout import Run

from ..node.keepers import Keeper, keepers
from ..node.ranges import rounded_up
from ..node.room import check_room
from .graph import Edge
from .messages import Completing, Messages, Posting
from .parts import Bundle, Packed, in_a_row
from .transport import Placed, Setting, Share, Slots, Transport

# A large edge is cut, so that the wire is busy while the rest is packed or unpacked. MPI 3 counts
# in 32 bits. Fragments are few, since libfabric's tcp stalls at 64 that have not been received.
SMALLEST_FRAGMENT, LARGEST_FRAGMENT, FRAGMENTS = 512 << 10, 1 << 30, 8
# Open MPI has its own TCP, which sends up to 64 KiB without asking the receiver first. Between
# nodes, such fragments of host memory go up to twice as fast (plans, transposes).
EAGER_FRAGMENT = 60 << 10
EAGER_FRAGMENTS = 2048 if MPI.get_vendor()[0] == "Open MPI" else 0
# A piece with this share of its edge has fragments of its own, so that an end that has it
# contiguous need not pack it.
LARGE_PIECES = 16


class Mpi(Transport):
    name = "mpi"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        check_room(sum(edge.nbytes for edge in edges if not self._stays_on_device(edge)))
        self._spans = {edge: _spans(edge) for edge in edges}
        for edge, spans in self._spans.items():
            length = _fragment_bytes(edge)
            starts = [start for span in spans.items() for start in range(*span, length)]
            self.slots[edge] = Slots(self._buffer(edge), 0, starts)

    def share(self, placed: Placed) -> Share:
        lanes = []
        stages: dict[tuple[bool, int], list[tuple[Side, int]]] = defaultdict(list)
        for edge, lane in self.lanes(placed).items():
            spans, length, large = self._spans[edge], _fragment_bytes(edge), _large_bytes(edge)
            parts = [each for whole in lane.parts for each in _cut(whole, lane.slots, large)]
            in_place = {each.offset: side for each in parts if (side := _in_place(each, spans))}
            lanes.append(lane._replace(parts=[p for p in parts if p.offset not in in_place]))
            sides = []
            for low, high in spans.items():
                whole = in_place.get(low) or lane.slots.side(low, high - low)
                for at in range(0, high - low, length):
                    sides.append(whole.within(at, Run(min(length, high - low - at))))
            for stage, side in enumerate(sides):
                stages[edge.sending, stage].append((side, edge.peer))

        context = self.setting.context
        how = context.comm, self.setting.tag, (context, self.slots)
        sends, receives = (
            [Messages(each, sending, *how) for (way, _), each in stages.items() if way == sending]
            for sending in (True, False)
        )
        started_steps.messages.update(sends + receives)
        return Share(
            lanes,
            before=[Posting(each) for each in receives],
            packed=[[Posting(each)] for each in sends],
            arriving=[[Completing(each)] for each in receives],
            after=[Completing(each) for each in sends],
        )

    def _stays_on_device(self, edge: Edge) -> bool:
        if edge.device is None or self.setting.context.node.ipc_has_failed(edge.peer):
            return False
        return self.setting.options.reads(edge.device)

    def _buffer(self, edge: Edge) -> Pointer:
        if self._stays_on_device(edge):
            return self.setting.on_gpu(edge.device, edge.nbytes)
        return self.setting.staging(edge.devices, edge.nbytes)


def _fragment_bytes(edge: Edge) -> int:
    is_few = edge.nbytes <= EAGER_FRAGMENTS * EAGER_FRAGMENT
    if is_few and edge.not_shared and edge.needs("host") is None:
        return EAGER_FRAGMENT
    share = rounded_up(-(-edge.nbytes // FRAGMENTS), 4096)
    return min(max(share, SMALLEST_FRAGMENT), LARGEST_FRAGMENT)


def _large_bytes(edge: Edge) -> int:
    return max(SMALLEST_FRAGMENT // 2, edge.nbytes // LARGE_PIECES)


def _spans(edge: Edge) -> dict[int, int]:
    """The start and the end of each large piece, and of the pieces between two large ones.

    They follow from the pieces' sizes, so both ends find the same.
    """
    large, spans = _large_bytes(edge), {}
    start, follows_small = 0, False
    for offset, sizes in zip(edge.offsets, edge.sizes, strict=True):
        for size in sizes:
            if size >= large or not follows_small:
                start = offset
            follows_small = size < large
            spans[start] = offset = offset + size
    return spans


def _cut(whole: Packed, slots: Slots, large: int) -> list[Packed]:
    """A bundle in bundles that each lie in one fragment, and parts for its other pieces."""
    number, bundle, offset = whole
    if not isinstance(bundle, Bundle):
        return [whole]
    stages: list[int | None] = []
    for size, end in zip(bundle.sizes, accumulate(bundle.sizes), strict=True):
        first = bisect_right(slots.fragments, offset + end - size)
        is_inside = size < large and first == bisect_left(slots.fragments, offset + end)
        stages.append(first if is_inside else None)
    return in_a_row(number, [*bundle.split(stages)], offset)


def _in_place(packed: Packed, spans: dict[int, int]) -> Side | None:
    """The side of a part that MPI is given itself: it has its own messages, and needs no copy."""
    _, part, offset = packed
    if isinstance(part, Bundle) or part.device or part.scaling or part.operation:
        return None
    is_a_span = isinstance(part.side.layout, Run) and spans.get(offset) == offset + part.size
    return part.side if is_a_span and part.is_apart else None


class StartedSteps(Keeper):
    """A rank may end after `Start`. MPICH would then move its messages no further."""

    def __init__(self) -> None:
        self.messages = WeakSet[Any]()  # each says whether some `are_under_way`

    def is_needed_by_peer(self) -> bool:
        return any(each.are_under_way() for each in self.messages.copy())


started_steps = StartedSteps()
keepers.append(started_steps)
