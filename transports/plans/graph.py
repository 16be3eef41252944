"""What a plan moves between this rank and each peer. Nothing here changes once it is made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from convertor.memory.device import Device
from datatypes.value import cached

from ..node.ranges import rounded_up
from .pieces import Entry, Part

ALIGNMENT = 16  # of each piece among the packed bytes: a kernel's widest word


class End(NamedTuple):
    """What the two ends of an edge tell each other, besides its pieces."""

    memory: str  # that its pieces lie in
    may_stream: bool  # through a ring


class Packed(NamedTuple):
    """A part of an edge's piece."""

    entry: Entry
    part: Part
    offset: int  # among the edge's packed bytes


@dataclass(frozen=True, eq=False)
class Edge:
    """All that goes one way between two ranks. Its `entries` are in the sender's order."""

    peer: int  # in the context
    sending: bool
    entries: list[Entry]  # none of which is empty
    ends: tuple[End, End]
    not_shared: str | None  # why the two ranks cannot share memory

    def __str__(self) -> str:
        return f"the edge {'to' if self.sending else 'from'} rank {self.rank}"

    @property
    def rank(self) -> int:
        """The peer's, as the program names it."""
        return self.entries[0].rank

    @cached
    def packed(self) -> list[Packed]:
        found, offset = [], 0
        for entry in self.entries:
            offset = rounded_up(offset, ALIGNMENT)
            for part in entry.parts:
                found.append(Packed(entry, part, offset))
                offset += part.size
        return found

    @property
    def nbytes(self) -> int:
        return self.packed[-1].offset + self.packed[-1].part.size

    @cached
    def devices(self) -> set[Device | None]:
        return devices_of(self.entries)

    @property
    def device(self) -> Any:
        """The one GPU that has all its pieces, or None."""
        device, *others = self.devices
        return device if device and device.flat and not others else None

    def needs(self, memory: str) -> str | None:
        """Why it is not all in one kind of memory on both ends, if it is not."""
        others = {end.memory for end in self.ends} - {memory}
        return f"some of its pieces are in {min(others)} memory" if others else None


def devices_of(entries: list[Entry]) -> set[Device | None]:
    return {part.device for entry in entries for part in entry.parts}


def memory_of(entries: list[Entry]) -> str:
    device, *others = devices_of(entries) or [None]
    return "more than one" if others else device.api if device else "host"
