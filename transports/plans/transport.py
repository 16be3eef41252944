"""What carries some of a plan's edges, and the buffers that it gives them."""

from __future__ import annotations

from collections.abc import Container, Sequence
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


class Setting(NamedTuple):
    """What a plan's transports are given."""

    context: Context
    options: Options
    step: Step
    timelines: dict[Device | None, Timeline]
    memory: list[object]  # that the timelines keep for their streams

    def owned_by_plan(self, pointer: Pointer) -> Pointer:
        """GPU memory that is kept for the streams from now on, so that no move need keep it."""
        self.memory.append(pointer)
        return Pointer(pointer, pointer.address, pointer.device, False, "lasting")

    def staging(self, devices: set[Device | None], nbytes: int) -> Pointer:
        """Host memory that the devices reach. OpenCL copies to any, but a GPU needs its own."""
        device = max(filter(None, devices), key=lambda each: each.flat, default=None)
        buffer: Pointer = device.pinned(nbytes) if device else scratch(None, nbytes)
        self.memory.append(buffer)
        return buffer


class Slots(NamedTuple):
    """Where an edge's packed bytes lie. It goes in fragments; a *stage* is all of one number."""

    first: Pointer
    stride: int = 0  # from one slot to the next, if there are several
    fragments: Sequence[int] = (0,)  # the offset at which each begins
    is_queued: bool = False  # a stream orders all that happens to them, so the host never waits
    unpacked: Container[int] = ()  # the offsets of the parts that the transport moves by itself

    def side(self, offset: int, nbytes: int) -> Side:
        return Side(Run(nbytes), self.first + offset, 0, self.stride)


class Transport:
    """Carries some of a plan's edges. Making it is collective.

    The edges that it has taken have `slots`, and the others `refusals` that say why not. Its
    methods give the instructions that it adds to a step.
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

    def before(self) -> list[Instruction]:
        """At the beginning of `Start`."""
        return []

    def packed(self, stage: int) -> list[Instruction]:
        """After a stage's packs."""
        return []

    def arriving(self, stage: int) -> list[Instruction]:
        """Before a stage's unpacks."""
        return []

    def after(self) -> list[Instruction]:
        """At the end of `Wait`."""
        return []

    def cancel(self) -> None:
        """Stop waiting for peers, for good. Another thread may be running a step."""

    def free(self) -> None:
        """Keep nothing for a later plan."""
