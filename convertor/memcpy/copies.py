"""A copy between two layouts, with arithmetic on the way, as plain data."""

from typing import Any, NamedTuple

import numpy as np

from datatypes.layout import Indices, Layout, Run

from ..memory.in_flight import Completion
from ..memory.pointer import Pointer
from ..memory.timeline import Timeline
from ..moves.move import Move


class Side(NamedTuple):
    """The source or the target of a copy."""

    layout: Layout
    first: Pointer  # its first byte, in slot 0 and in the arrays that it was made for
    base: int = 0  # the number from 1 of the array that it moves with, or 0 if it stays
    slot_stride: int = 0  # how far it moves with each slot

    def within(self, offset: int, layout: Layout) -> "Side":
        """Other bytes of the same memory, from `offset` after the first one."""
        return Side(layout, self.first + offset, self.base, self.slot_stride)


class Arithmetic(NamedTuple):
    """What becomes of a copy's elements: `target = operation(target, factor * source)`."""

    dtype: np.dtype[Any]
    operation: str | None = None  # one of `OPERATIONS`, or None to replace the target
    factor: bytes | None = None  # one real number in the elements' own type, or None for 1


class Copy(NamedTuple):
    """The packed bytes from `start` to `stop` of one layout, into the same ones of another.

    The source is the target itself, or meets the target of no copy that is prepared with it.
    """

    target: Side
    source: Side
    start: int
    stop: int
    arithmetic: Arithmetic | None = None
    cluster: int = 0  # copies whose targets may meet share a number above 0, and keep their order

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.target.layout.size

    @property
    def is_pack(self) -> bool:
        """Whether a `Move` has the target as its packed side, and not the source."""
        if not isinstance(self.target.layout, Run):
            return False
        return not isinstance(self.source.layout, Run) or self.target.first.device is None

    def as_move(self) -> Move:
        """A move between the same two memories, by which a module is chosen."""
        user, packed = (self.source, self.target) if self.is_pack else (self.target, self.source)
        lowest = packed.first + packed.layout.reach.low
        return Move(user.layout, user.first, lowest, 0, 1, self.is_pack)


class Boxes(NamedTuple):
    """One side of some `BoxCopies`: boxes of strided arrays that have no byte twice."""

    arrays: Indices  # a row for each: its base, the address of its element 0, and its strides
    corners: Indices  # a row for each box: its row in `arrays`, and its first indices


class BoxCopies(NamedTuple):
    """Copies in host memory, as tables. Many small ones are encoded far sooner than as `Copy`s.

    A side that is a `Side` has the boxes packed there, one after another. A row of a table is
    contiguous.
    """

    target: Boxes | Side
    source: Boxes | Side
    shapes: Indices  # a row for each box: its lengths along the leading axes, none of which is 0
    whole: tuple[int, ...]  # the lengths of the other axes
    order: tuple[int, ...]  # of the axes among packed bytes, the outermost first
    itemsize: int
    arithmetic: Arithmetic | None = None
    cluster: int = 0


class Queueing(NamedTuple):
    """How the instructions for some copies queue their work on a device."""

    stream: Any = None  # what the program gave, or the timeline
    timeline: Timeline | None = None
    alignment: int = 1  # a power of two that divides the shift of every array
    completions: list[Completion] | None = None  # they join this list, if the host needs them
