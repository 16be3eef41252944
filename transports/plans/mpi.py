"""The transport for all else: an MPI message for each fragment of an edge."""

from collections import defaultdict
from weakref import WeakSet

from mpi4py import MPI

from convertor.memory.pointer import Pointer
from convertor.memory.pool import scratch
from convertor.tables import Instruction, Side
from datatypes.layout import Run

from ..node.keepers import Keeper, keepers
from ..node.ranges import rounded_up
from ..node.room import check_room
from .graph import Edge, Packed
from .messages import Completing, Messages, Posting
from .transport import Setting, Slots, Transport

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
        self._tag = setting.context.new_tag()
        with setting.context.raise_on_all_ranks():
            check_room(sum(edge.nbytes for edge in edges if not self._stays_on_device(edge)))
            self._sends = self._by_stage([edge for edge in edges if edge.sending], True)
            self._receives = self._by_stage([edge for edge in edges if not edge.sending], False)
        _steps.transports.add(self)

    def _by_stage(self, edges: list[Edge], sending: bool) -> list[Messages]:
        stages: dict[int, list[tuple[Side, int]]] = defaultdict(list)
        for edge in edges:
            spans, length = _spans(edge), _fragment_bytes(edge)
            starts = [start for span in spans for start in range(*span, length)]
            in_place = {each.offset: each.part for each in edge.packed if _is_in_place(each, spans)}
            slots = self.slots[edge] = Slots(self._buffer(edge), 0, starts, False, in_place)
            sides = []
            for low, high in spans:
                whole = in_place[low].side if low in in_place else slots.side(low, high - low)
                for at in range(0, high - low, length):
                    sides.append(whole.within(at, Run(min(length, high - low - at))))
            for stage, side in enumerate(sides):
                stages[stage].append((side, edge.peer))
        context = self.setting.context
        how = sending, context.comm, self._tag, (context, self.slots)
        return [Messages(each, *how) for each in stages.values()]

    def _stays_on_device(self, edge: Edge) -> bool:
        if edge.device is None or self.setting.context.node.ipc_has_failed(edge.peer):
            return False
        return self.setting.options.reads(edge.device)

    def _buffer(self, edge: Edge) -> Pointer:
        if self._stays_on_device(edge):
            return self.setting.owned_by_plan(scratch(edge.device, edge.nbytes))
        return self.setting.staging(edge.devices, edge.nbytes)

    def before(self) -> list[Instruction]:
        return [Posting(each) for each in self._receives]

    def packed(self, stage: int) -> list[Instruction]:
        return [Posting(each) for each in self._sends[stage : stage + 1]]

    def arriving(self, stage: int) -> list[Instruction]:
        return [Completing(each) for each in self._receives[stage : stage + 1]]

    def after(self) -> list[Instruction]:
        return [Completing(each) for each in self._sends]

    def is_under_way(self) -> bool:
        return any(each.are_under_way() for each in self._sends + self._receives)


def _fragment_bytes(edge: Edge) -> int:
    is_few = edge.nbytes <= EAGER_FRAGMENTS * EAGER_FRAGMENT
    if is_few and edge.not_shared and edge.needs("host") is None:
        return EAGER_FRAGMENT
    share = rounded_up(-(-edge.nbytes // FRAGMENTS), 4096)
    return min(max(share, SMALLEST_FRAGMENT), LARGEST_FRAGMENT)


def _spans(edge: Edge) -> list[tuple[int, int]]:
    """The packed bytes of each large piece, and of the pieces between two large ones.

    They follow from the pieces' sizes, so both ends find the same.
    """
    large = max(SMALLEST_FRAGMENT // 2, edge.nbytes // LARGE_PIECES)
    spans: list[tuple[int, int]] = []
    follows_small = False
    for entry, part, offset in edge.packed:
        if part is entry.parts[0]:
            is_small = entry.region.size < large
            start = spans.pop()[0] if is_small and follows_small else offset
            spans.append((start, offset + entry.region.size))
            follows_small = is_small
    return spans


def _is_in_place(packed: Packed, spans: list[tuple[int, int]]) -> bool:
    """Whether MPI is given a part itself: it has its own messages, and a copy would do nothing."""
    _, part, offset = packed
    if part.device or part.scaling or part.operation or not part.is_apart:
        return False
    return isinstance(part.side.layout, Run) and (offset, offset + part.size) in spans


class StartedSteps(Keeper):
    """A rank may end after `Start`. MPICH would then move its messages no further."""

    def __init__(self) -> None:
        self.transports = WeakSet[Mpi]()

    def is_needed_by_peer(self) -> bool:
        return any(each.is_under_way() for each in self.transports.copy())


_steps = StartedSteps()
keepers.append(_steps)
