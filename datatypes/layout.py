"""The compiled form: a tree that maps a packed offset to a memory offset.

Memory offsets count from the layout's first packed byte, so equal shapes are equal layouts
wherever they stand. Build nodes through `datatypes.folding`, which keeps them in simplest form.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .value import Value, cached

Indices = NDArray[np.int64]

SHORT_TABLE = 256


class Reach(NamedTuple):
    """What a layout touches."""

    low: int  # its lowest memory offset
    high: int  # one past its highest
    grain: int  # divides the offset and the length of every run
    doubles_up: bool  # true only where some byte is certainly visited twice


class Layout(Value):
    """The order in which `size` bytes of memory are packed."""

    size: int
    compiled = Value._derived

    @abstractmethod
    def locate(self, positions: Indices) -> Indices:
        """The memory offset of each packed position."""

    @abstractmethod
    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        """Each (offset, length) in pack order. Neighbours may touch."""

    @abstractmethod
    def _reach(self) -> Reach: ...

    def __reduce__(self) -> tuple[object, ...]:  # without all that has been compiled from it
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]

    @cached
    def reach(self) -> Reach:
        reach = self._reach()
        return reach._replace(doubles_up=True) if self.size > reach.high - reach.low else reach


@dataclass(frozen=True, eq=False)
class Run(Layout):
    """Contiguous bytes."""

    size: int

    def locate(self, positions: Indices) -> Indices:
        return positions

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        if self.size:
            yield origin, self.size

    def _reach(self) -> Reach:
        return Reach(0, self.size, self.size, False)

    def _parts(self) -> tuple[object, ...]:
        return (self.size,)


@dataclass(frozen=True, eq=False)
class Repeat(Layout):
    """`count` copies of `child`, `stride` bytes apart."""

    count: int
    stride: int
    child: Layout

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", self.count * self.child.size)

    def locate(self, positions: Indices) -> Indices:
        items, inside = np.divmod(positions, self.child.size)
        offsets: Indices = items * self.stride + self.child.locate(inside)
        return offsets

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        for item in range(self.count):
            yield from self.child.runs(origin + item * self.stride)

    def _reach(self) -> Reach:
        last = (self.count - 1) * self.stride
        reach = _spread(self.child, min(0, last), max(0, last), self.stride)
        return reach._replace(doubles_up=True) if _too_short(self.stride, self.child) else reach

    def _parts(self) -> tuple[object, ...]:
        return self.count, self.stride, self.child


@dataclass(frozen=True, eq=False)
class Table(Layout):
    """A copy of `child` at each displacement."""

    displacements: Indices
    child: Layout

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", len(self.displacements) * self.child.size)

    def locate(self, positions: Indices) -> Indices:
        blocks, inside = np.divmod(positions, self.child.size)
        offsets: Indices = self.displacements[blocks] + self.child.locate(inside)
        return offsets

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        for displacement in self.displacements:
            yield from self.child.runs(origin + int(displacement))

    def _reach(self) -> Reach:
        at = self.displacements
        return _spread(self.child, int(at.min()), int(at.max()), _common_power_of_two(at))

    def _parts(self) -> tuple[object, ...]:
        return self.displacements, self.child


@dataclass(frozen=True, eq=False)
class Ragged(Layout):
    """A block of copies of `child`, `stride` bytes apart, at each displacement.

    Block i holds the packed bytes from `starts[i]` to `starts[i + 1]`. Where the blocks are
    contiguous, `child` is one byte and `stride` is 1.
    """

    displacements: Indices
    starts: Indices
    stride: int
    child: Layout

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", int(self.starts[-1]))

    @property
    def contiguous_blocks(self) -> bool:
        return self.stride == self.child.size == 1

    def locate(self, positions: Indices) -> Indices:
        blocks = np.searchsorted(self.starts, positions, side="right") - 1
        items, inside = np.divmod(positions - self.starts[blocks], self.child.size)
        offsets: Indices = self.displacements[blocks] + items * self.stride
        return offsets + self.child.locate(inside)

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        for block, displacement in enumerate(self.displacements):
            size = int(self.starts[block + 1] - self.starts[block])
            items = Repeat(size // self.child.size, self.stride, self.child)
            yield from (Run(size) if self.contiguous_blocks else items).runs(
                origin + int(displacement)
            )

    def _reach(self) -> Reach:
        at, sizes = self.displacements, np.diff(self.starts)
        grain = _common_power_of_two(at)
        if self.contiguous_blocks:
            grain = math.gcd(grain, _common_power_of_two(sizes))
            return Reach(int(at.min()), int(np.add(at, sizes, out=sizes).max()), grain, False)
        last = at + (sizes // self.child.size - 1) * self.stride
        lowest, highest = (at, last) if self.stride >= 0 else (last, at)
        grain = math.gcd(grain, self.stride)
        reach = _spread(self.child, int(lowest.min()), int(highest.max()), grain)
        return reach._replace(doubles_up=reach.doubles_up or _too_short(self.stride, self.child))

    def _parts(self) -> tuple[object, ...]:
        return self.displacements, self.starts, self.stride, self.child


@dataclass(frozen=True, eq=False)
class Sequence(Layout):
    """A different child at each displacement. Child i starts at the packed byte `starts[i]`."""

    displacements: Indices
    starts: Indices
    children: tuple[Layout, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", int(self.starts[-1]))
        _ = self.reach  # now, while that needs no recursion

    @cached
    def all_regular(self) -> bool:
        return all(map(is_regular, self.children))

    def locate(self, positions: Indices) -> Indices:
        members = np.searchsorted(self.starts, positions, side="right") - 1
        offsets: Indices = self.displacements[members]
        for member in np.unique(members):
            its = members == member
            offsets[its] += self.children[member].locate(positions[its] - self.starts[member])
        return offsets

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        for displacement, child in zip(self.displacements, self.children, strict=True):
            yield from child.runs(origin + int(displacement))

    def _reach(self) -> Reach:
        members = zip(self.displacements.tolist(), self.children, strict=True)
        reaches = [_spread(child, at, at, at) for at, child in members]
        lows, highs, grains, doubles = zip(*reaches, strict=True)
        return Reach(min(lows), max(highs), math.gcd(*grains), any(doubles))

    def _parts(self) -> tuple[object, ...]:
        return self.displacements, self.children


class DeviceIndices(Protocol):
    """Immutable int64 values in device memory."""

    @property
    def address(self) -> int: ...

    def __len__(self) -> int: ...

    def fetch(self) -> Indices: ...


@dataclass(frozen=True, eq=False)
class Indexed(Layout):
    """Some of `length` copies of `child`, `stride` bytes apart, chosen by indices on a device.

    The host does not know which comes first, so here offsets count from the copy at index 0.
    """

    indices: DeviceIndices
    length: int
    stride: int
    child: Layout

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", len(self.indices) * self.child.size)

    @cached
    def _table(self) -> Table:
        return Table(self.indices.fetch() * self.stride, self.child)

    def locate(self, positions: Indices) -> Indices:
        return self._table.locate(positions)

    def runs(self, origin: int) -> Iterator[tuple[int, int]]:
        return self._table.runs(origin)

    def _reach(self) -> Reach:
        last = (self.length - 1) * self.stride
        return _spread(self.child, min(0, last), max(0, last), self.stride)

    def _parts(self) -> tuple[object, ...]:
        return self.indices.address, len(self.indices), self.length, self.stride, self.child


EMPTY = Run(0)


def joined(placed: Iterable[tuple[int, Layout]]) -> Sequence:
    """Children at displacements, just as they are given."""
    displacements, children = zip(*placed, strict=True)
    starts = np.cumsum([0, *(child.size for child in children)], dtype=np.int64)
    return Sequence(np.array(displacements, np.int64), starts, children)


def is_regular(layout: Layout) -> bool:
    """Whether it has no long table, and so takes little memory to keep."""
    while isinstance(layout, Repeat) or (
        isinstance(layout, Table | Ragged) and len(layout.displacements) <= SHORT_TABLE
    ):
        layout = layout.child
    return isinstance(layout, Run) or (isinstance(layout, Sequence) and layout.all_regular)


PARENTS = Repeat, Table, Indexed, Ragged, Sequence


def first_run(layout: Layout) -> int:
    """The length of the first run."""
    while isinstance(layout, PARENTS):
        if isinstance(layout, Ragged) and layout.contiguous_blocks:
            return int(layout.starts[1])
        layout = layout.children[0] if isinstance(layout, Sequence) else layout.child
    return layout.size


def few_runs(layout: Layout, most: int) -> list[tuple[int, int]] | None:
    """Each (offset, length) in pack order, or None if there are more than `most`."""
    if isinstance(layout, Repeat):
        each = few_runs(layout.child, most // layout.count) if layout.count <= most else None
        step = layout.stride
        return each and [(i * step + at, n) for i in range(layout.count) for at, n in each]
    runs = list(islice(layout.runs(0), most + 1))
    return runs if len(runs) <= most else None


def run_divisor(layout: Layout) -> int:
    """What divides the length of every run."""
    if isinstance(layout, Ragged) and layout.contiguous_blocks:
        return int(np.gcd.reduce(layout.starts))
    if isinstance(layout, Sequence):
        return math.gcd(*(child.compiled(run_divisor) for child in layout.children))
    if isinstance(layout, Repeat | Table | Indexed | Ragged):
        return layout.child.compiled(run_divisor)
    return layout.size


def segments(layout: Layout, origin: int) -> Iterator[tuple[int, int]]:
    """Each (offset, length) in pack order, with touching runs merged."""
    start = end = 0
    for offset, length in layout.runs(origin):
        if offset != end:
            if end > start:
                yield start, end - start
            start = offset
        end = offset + length
    if end > start:
        yield start, end - start


def _spread(child: Layout, lowest: int, highest: int, step: int) -> Reach:
    """The reach of copies of `child` at multiples of `step` from `lowest` to `highest`."""
    low, high, grain, doubles_up = child.reach
    return Reach(lowest + low, highest + high, math.gcd(grain, step), doubles_up)


def _too_short(stride: int, child: Layout) -> bool:
    """Whether a neighbouring copy of `child` plainly begins on a byte of this one."""
    low, high, _, _ = child.reach
    if abs(stride) >= high - low:
        return False
    offsets, run = [stride, -stride], first_run(child)
    while abs(stride) >= run and isinstance(child, Repeat):
        step, last = abs(child.stride) or 1, child.count - 1
        least, most = (0, last) if child.stride > 0 else (-last, 0)
        for i, at in enumerate(offsets):
            items = at // step
            items = least if items < least else most if items > most else items
            offsets[i] = at - items * abs(child.stride)
        child = child.child
    return 0 <= offsets[0] < run or 0 <= offsets[1] < run


def _common_power_of_two(values: Indices) -> int:
    # Only powers of two matter to a word width, and this is far cheaper than a true gcd.
    bits = int(np.bitwise_or.reduce(values))
    return bits & -bits
