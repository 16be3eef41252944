"""All that a plan moves one way between two ranks, and what carries it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.memory.pool import scratch
from convertor.memory.timeline import Timeline

from ..core.argument import Options
from ..node.context import Context
from ..node.ranges import rounded_up
from .actions import Action, Step
from .pieces import Piece

ALIGNMENT = 16  # of each piece among the packed bytes: a kernel's widest word


@dataclass(eq=False)
class Edge:
    """Its `pieces` are in the sender's order on both ends, and none is empty."""

    peer: int  # in the context
    sending: bool
    pieces: list[Piece]
    their_memory: str
    not_shared: str | None  # why the two ranks cannot share memory

    transport: str = ""
    why: str = ""  # it has no faster one
    buffer: Pointer = field(init=False)  # the first slot
    stride: int = 0  # from one slot to the next, if there are several
    fragment: int = 1 << 62
    queued: bool = False  # a stream orders all that happens to the buffer, so the host never waits

    def placed(self) -> Iterator[tuple[Piece, int]]:
        """Each piece, and its offset in a slot."""
        offset = 0
        for piece in self.pieces:
            yield piece, offset
            offset += rounded_up(piece.region.size, ALIGNMENT)

    @property
    def nbytes(self) -> int:
        return sum([rounded_up(piece.region.size, ALIGNMENT) for piece in self.pieces])

    @property
    def devices(self) -> set[Device | None]:
        return {piece.region._first.device for piece in self.pieces}

    @property
    def device(self) -> Any:
        """The one GPU that has all its pieces, or None."""
        device, *others = self.devices
        return device if device and device.flat and not others else None

    def needs(self, memory: str) -> str | None:
        """Why it is not all in one kind of memory on both ends, if it is not."""
        others = {memory_of(self.pieces), self.their_memory} - {memory}
        return f"some of its pieces are in {min(others)} memory" if others else None


def memory_of(pieces: list[Piece]) -> str:
    devices = {piece.region._first.device for piece in pieces if piece.region.size}
    device, *others = devices or [None]
    return "more than one" if others else device.api if device else "host"


def staging(devices: set[Device | None], nbytes: int) -> Pointer:
    """Host memory that the devices reach. OpenCL copies to any, but a GPU needs its own."""
    device = max(filter(None, devices), key=lambda each: each.flat, default=None)
    return device.pinned(nbytes) if device else scratch(None, nbytes)


class Setting(NamedTuple):
    """What a plan's transports are given. The timelines keep `memory` for their streams."""

    context: Context
    options: Options
    step: Step
    timelines: dict[Device | None, Timeline]
    memory: list[object]

    def lasting(self, pointer: Pointer) -> Pointer:
        """GPU memory that is kept for the streams from now on, so that no move need keep it."""
        self.memory.append(pointer)
        return Pointer(pointer, pointer.address, pointer.device, False, "lasting")


class Transport:
    """Carries some of a plan's edges. Making it is collective, and gives those their buffers.

    Its other methods give the actions that it adds to a step. An edge goes in fragments, and a
    *stage* is all fragments of one number.
    """

    name: ClassVar[str]

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self.edges, self.setting = edges, setting
        self.outgoing = [edge for edge in edges if edge.sending]
        self.incoming = [edge for edge in edges if not edge.sending]

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        """Why it cannot serve an edge, or None. Both ends come to the same answer."""
        return None

    def before(self) -> list[Action]:
        """At the beginning of `Start`."""
        return []

    def packed(self, stage: int) -> list[Action]:
        """After a stage's packs."""
        return []

    def arriving(self, stage: int) -> list[Action]:
        """Before a stage's unpacks."""
        return []

    def after(self) -> list[Action]:
        """At the end of `Wait`."""
        return []

    def cancel(self) -> None:
        """Stop waiting for peers, for good."""

    def free(self) -> None:
        """Keep nothing for a later plan."""
