"""What carries some of a plan's edges, and the buffers and instructions that it gives them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.memory.pool import scratch
from convertor.memory.timeline import Timeline
from convertor.tables import Instruction, Side, Step
from datatypes.layout import Run

from ..core.argument import Options
from ..node.context import Context
from .graph import Edge
from .parts import Group, Packed, packed

Placed = Mapping[Edge, list[Group]]  # the pieces of all edges, in arrays of certain strides


class Setting(NamedTuple):
    """What a plan's transports are given."""

    context: Context
    options: Options
    step: Step
    tag: int  # of the plan's messages
    timelines: dict[Device | None, Timeline]
    memory: list[object]  # that the timelines keep for their streams
    held: dict[Device | None, int]  # the bytes that the plan holds in each memory

    def hold(self, device: Device | None, nbytes: int) -> None:
        self.held[device] = self.held.get(device, 0) + nbytes

    def on_gpu(self, gpu: Device, nbytes: int) -> Pointer:
        self.hold(gpu, nbytes)
        return self.owned_by_plan(scratch(gpu, nbytes))

    def owned_by_plan(self, pointer: Pointer) -> Pointer:
        """GPU memory that is kept for the streams from now on, so that no move need keep it."""
        self.memory.append(pointer)
        return Pointer(pointer, pointer.address, pointer.device, False, "lasting")

    def staging(self, devices: set[Device | None], nbytes: int) -> Pointer:
        """Host memory that the devices reach. OpenCL copies to any, but a GPU needs its own."""
        device = max(filter(None, devices), key=lambda each: each.flat, default=None)
        buffer: Pointer = device.pinned(nbytes) if device else scratch(None, nbytes)
        self.memory.append(buffer)
        self.hold(None, nbytes)
        return buffer


class Slots(NamedTuple):
    """Where an edge's packed bytes lie. It goes in fragments; a *stage* is all of one number."""

    first: Pointer
    stride: int = 0  # from one slot to the next, if there are several
    fragments: Sequence[int] = (0,)  # the offset at which each begins
    is_queued: bool = False  # a stream orders all that happens to them, so the host never waits

    def side(self, offset: int, nbytes: int) -> Side:
        return Side(Run(nbytes), self.first + offset, 0, self.stride)


class Lane(NamedTuple):
    """Parts that a step packs into some slots, or unpacks from them."""

    sending: bool
    slots: Slots
    parts: list[Packed]


class Share(NamedTuple):
    """A transport's share of a step: its lanes, and the instructions that it adds."""

    lanes: list[Lane]
    before: Sequence[Instruction] = ()  # at the beginning of `Start`
    packed: Sequence[list[Instruction]] = ()  # by stage: after its packs
    arriving: Sequence[list[Instruction]] = ()  # by stage: before its unpacks
    after: Sequence[Instruction] = ()  # at the end of `Wait`


class Transport:
    """Carries some of a plan's edges.

    The edges that it has taken have `slots`, and the others `refusals` that say why not.
    """

    name: ClassVar[str]

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self.setting = setting
        self.slots: dict[Edge, Slots] = {}
        self.refusals: dict[Edge, str] = {}

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        """Why it cannot serve an edge, or None. Both ends come to the same answer."""
        return None

    def share(self, placed: Placed) -> Share:
        raise NotImplementedError

    def lanes(self, placed: Placed) -> dict[Edge, Lane]:
        """Those in which the step copies all parts."""
        return {
            edge: Lane(edge.sending, slots, packed(placed[edge], edge.offsets))
            for edge, slots in self.slots.items()
        }

    @property
    def is_closed(self) -> bool:
        """Whether something outside the plan has ended it."""
        return False

    def cancel(self) -> None:
        """Stop waiting for peers, for good. Another thread may be running a step."""
