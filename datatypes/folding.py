"""Layouts in their simplest form. Folding never reorders: typemap order is wire order."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .layout import EMPTY, Indices, Layout, Ragged, Repeat, Run, Table, joined

# Equal blocks seek by division and ragged ones by bisection. So touching blocks of equal length
# merge into ragged ones only where that leaves this many times fewer.
WORTHWHILE_MERGE = 4

BYTE = Run(1)


class Placed(NamedTuple):
    """A layout, and the memory offset of its first packed byte."""

    offset: int
    layout: Layout

    def shifted(self, distance: int) -> "Placed":
        return Placed(self.offset + distance, self.layout) if self.layout.size else NOWHERE

    def repeated(self, count: int, stride: int) -> "Placed":
        return Placed(0, repeat(count, stride, self.layout)).shifted(self.offset)


NOWHERE = Placed(0, EMPTY)


def repeat(count: int, stride: int, child: Layout) -> Layout:
    """`count` copies of `child`, `stride` bytes apart."""
    if count == 0 or child.size == 0:
        return EMPTY
    if count == 1:
        return child
    if isinstance(child, Run) and stride == child.size:
        return Run(count * child.size)
    if isinstance(child, Repeat) and stride == child.count * child.stride:
        return Repeat(count * child.count, child.stride, child.child)
    return Repeat(count, stride, child)


def strided(shape: Iterable[int], strides: Iterable[int], item: Layout) -> Layout:
    """The items of an array in C order."""
    for count, stride in reversed(list(zip(shape, strides, strict=True))):
        item = repeat(count, stride, item)
    return item


@lru_cache(maxsize=1024)
def strided_bytes(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Layout:
    """`strided` for items without gaps. Views of one shape share it, and all compiled from it."""
    return strided(shape, strides, Run(itemsize))


def table(displacements: Indices, child: Layout) -> Placed:
    """A copy of `child` at each displacement."""
    if len(displacements) == 0 or child.size == 0:
        return NOWHERE
    first = int(displacements[0])
    if len(displacements) == 1:
        return Placed(first, child)

    steps = np.diff(displacements)
    period = _period(steps)
    if period:
        return table(displacements[::period], repeat(period, int(steps[0]), child))

    if isinstance(child, Run):
        apart = steps != child.size
        if WORTHWHILE_MERGE * (np.count_nonzero(apart) + 1) <= len(displacements):
            return ragged(displacements, np.full_like(displacements, child.size), 1, BYTE)
    return Placed(first, Table(_frozen(displacements - first), child))


def ragged(displacements: Indices, counts: Indices, stride: int, child: Layout) -> Placed:
    """`counts[i]` copies of `child`, `stride` bytes apart, at each displacement. No count is 0."""
    if child.size == 0:
        return NOWHERE
    before = np.zeros(len(counts) + 1, np.int64)  # how many items precede each block
    np.cumsum(counts, out=before[1:])
    # Blocks that touch agree on where the very first item would stand.
    origins = before[:-1] * -stride
    origins += displacements
    keep = np.ones(len(before), bool)
    np.not_equal(origins[1:], origins[:-1], out=keep[1:-1])
    del origins

    blocks = np.count_nonzero(keep) - 1
    if blocks < len(counts) and (WORTHWHILE_MERGE * blocks <= len(counts) or not _equal(counts)):
        kept = np.flatnonzero(keep)
        displacements, before = displacements[kept[:-1]], before[kept]
        counts = np.subtract(before[1:], before[:-1], out=kept[1:])
    if _equal(counts):
        return table(displacements, repeat(int(counts[0]), stride, child))

    first, starts = int(displacements[0]), np.multiply(before, child.size, out=before)
    if isinstance(child, Run) and stride == child.size:
        stride, child = 1, BYTE
    return Placed(first, Ragged(_frozen(displacements - first), _frozen(starts), stride, child))


def sequence(members: Iterable[Placed]) -> Placed:
    """The members, one after another."""
    kept: list[Placed] = []
    for member in members:
        match kept[-1:], member:
            case _ if member.layout.size == 0:
                pass
            case [(start, Run(size))], (offset, Run(more)) if offset == start + size:
                kept[-1] = Placed(start, Run(size + more))
            case _:
                kept.append(member)
    if len(kept) < 2:
        return kept[0] if kept else NOWHERE

    offsets, children = zip(*kept, strict=True)
    displacements = np.array(offsets, np.int64)
    sizes = np.array([child.size for child in children], np.int64)
    if all(isinstance(child, Run) for child in children):
        return ragged(displacements, sizes, 1, BYTE)
    if _equal(sizes) and all(child == children[0] for child in children):
        return table(displacements, children[0])
    return Placed(offsets[0], joined((at - offsets[0], child) for at, child in kept))


def _period(steps: Indices) -> int:
    """The length of the evenly spaced groups that a table falls into, or 0 if it does not."""
    irregular = steps != steps[0]
    if not irregular.any():
        return len(steps) + 1
    period = int(irregular.argmax()) + 1
    irregular[period - 1 :: period] = False
    return period if (len(steps) + 1) % period == 0 and not irregular.any() else 0


def _equal(values: Indices) -> bool:
    return bool((values == values[0]).all())


def _frozen(values: Indices) -> Indices:
    values.flags.writeable = False
    return values
