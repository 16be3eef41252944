"""Copies whose targets overlap, as work that a device's threads can do all at once.

Overlapping boxes of one array are cut into *cells*, each of which a box has whole or not at all. A
thread then applies its element's copies in order, so a sum repeats bit for bit without atomics.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from datatypes.axes import axes_of, common_axes, may_meet
from datatypes.folding import strided_bytes
from datatypes.layout import run_divisor

from ..copies import Copy

Cell = list[Copy]  # with the same target, in order

MOST_COMPARED = 64  # in a larger cluster, each copy is taken to meet the one before
MOST_TERMS = 4096  # of all cells of a cluster


class Box(NamedTuple):
    """A copy on a lattice of target strides, which are the keys of its `axes`."""

    copy: Copy
    target_offset: int  # of its lowest element
    source_offset: int  # of what goes there
    axes: dict[int, tuple[int, int]]  # each a count, and the stride of the source


def waves(copies: list[Copy]) -> list[list[Cell]]:
    """Lists of cells whose targets do not meet, to be run one list after another."""
    clusters: dict[int, list[Copy]] = defaultdict(list)
    for copy in copies:
        clusters[copy.cluster].append(copy)
    found: dict[int, list[Cell]] = defaultdict(list)
    for number, cluster in clusters.items():
        if number == 0 or len(cluster) == 1:
            found[0] += [[copy] for copy in cluster]
        elif cells := _cells(cluster):
            found[0] += cells
        else:
            for copy, wave in zip(cluster, _wave_numbers(cluster), strict=True):
                found[wave].append([copy])
    return [found[wave] for wave in sorted(found)]


def _wave_numbers(copies: list[Copy]) -> list[int]:
    """A number for each, higher than that of any earlier one that it may meet."""
    if len(copies) > MOST_COMPARED:
        return list(range(len(copies)))
    numbers: list[int] = []
    for copy in copies:
        met = [wave for wave, other in zip(numbers, copies, strict=False) if _meet(other, copy)]
        numbers.append(max(met, default=-1) + 1)
    return numbers


def _meet(one: Copy, other: Copy) -> bool:
    distance = other.target.first.address - one.target.first.address
    return may_meet(one.target.layout, other.target.layout, distance)


def _cells(copies: list[Copy]) -> list[Cell] | None:
    """None unless the targets are boxes of one array, and the copies have one operation."""
    kinds = {(copy.target.base, copy.arithmetic and copy.arithmetic[:2]) for copy in copies}
    arithmetic = copies[0].arithmetic
    size = arithmetic.dtype.itemsize if arithmetic else 1
    if len(kinds) > 1:
        return None
    boxes = [box for copy in copies if (box := _box(copy, size))]
    if len(boxes) < len(copies):
        return None
    strides = sorted({size, *(stride for box in boxes for stride in box.axes)}, reverse=True)
    if not all(_fit(box, strides) for box in boxes):
        return None
    if (corners := _corners(boxes, strides, size)) is None:
        return None

    ranges = [
        [(low, low + box.axes[stride][0]) for low, stride in zip(corner, strides, strict=True)]
        for box, corner in zip(boxes, corners, strict=True)
    ]
    cuts = [sorted({end for each in axis for end in each}) for axis in zip(*ranges, strict=True)]
    cells: dict[tuple[tuple[int, int], ...], Cell] = defaultdict(list)
    terms = 0
    for box, corner, own in zip(boxes, corners, ranges, strict=True):
        intervals = [_intervals(ends, *each) for ends, each in zip(cuts, own, strict=True)]
        terms += prod(map(len, intervals))
        if terms > MOST_TERMS:
            return None
        for cell in product(*intervals):
            cells[cell].append(_part(box, corner, cell, strides, size))
    is_replaced = not (arithmetic and arithmetic.operation)
    return [cell[-1:] if is_replaced else cell for cell in cells.values()]


def _box(copy: Copy, size: int) -> Box | None:
    if copy.source.layout.compiled(run_divisor) % size:  # its runs split elements
        return None
    common = common_axes(axes_of(copy.target.layout, size), axes_of(copy.source.layout, size))
    if common is None or not copy.is_whole:
        return None
    target_offset = source_offset = 0
    axes: dict[int, tuple[int, int]] = {}
    for count, (stride, theirs) in (axis for axis in common if axis[0] > 1):
        if stride < 0:
            target_offset += (count - 1) * stride
            source_offset += (count - 1) * theirs
            stride, theirs = -stride, -theirs
        if stride < size or stride in axes:  # it overlaps itself
            return None
        axes[stride] = count, theirs
    return Box(copy, target_offset, source_offset, axes)


def _fit(box: Box, strides: list[int]) -> bool:
    """Give a box an axis for each stride. Whole rows, which have been folded, are taken apart."""
    for stride, outer in zip(strides[::-1], [*strides[-2::-1], 0], strict=True):
        count, theirs = box.axes.setdefault(stride, (1, 0))
        if outer and (count - 1) * stride >= outer:
            row, rest = divmod(outer, stride)
            if rest or count % row or outer in box.axes:
                return False
            box.axes[stride] = row, theirs
            box.axes[outer] = count // row, theirs * row
    return True


def _corners(boxes: list[Box], strides: list[int], size: int) -> list[list[int]] | None:
    """The coordinates of each box's lowest element, such that equal ones mean the same element.

    That needs rows, planes and so on that begin where no box has to wrap around.
    """
    rests = [box.copy.target.first.address + box.target_offset for box in boxes]
    corners: list[list[int]] = [[] for _ in boxes]
    for axis, stride in enumerate(strides):
        inner = strides[axis + 1 :]
        spans = [size + sum((box.axes[each][0] - 1) * each for each in inner) for box in boxes]
        arcs = {(rest % stride, span) for rest, span in zip(rests, spans, strict=True)}
        for origin, _ in arcs:
            if all((start - origin) % stride + span <= stride for start, span in arcs):
                break
        else:
            return None
        for number, corner in enumerate(corners):
            coordinate, rests[number] = divmod(rests[number] - origin, stride)
            corner.append(coordinate)
    return corners


def _intervals(cuts: list[int], low: int, high: int) -> list[tuple[int, int]]:
    return list(pairwise(cuts[cuts.index(low) : cuts.index(high) + 1]))


def _part(
    box: Box, corner: list[int], cell: tuple[tuple[int, int], ...], strides: list[int], size: int
) -> Copy:
    """The copy of a box's elements in one cell."""
    shape = tuple([high - low for low, high in cell])
    skipped = [low - first for (low, _), first in zip(cell, corner, strict=True)]
    sides = []
    for side, offset, steps in (
        (box.copy.target, box.target_offset, strides),
        (box.copy.source, box.source_offset, [box.axes[stride][1] for stride in strides]),
    ):
        offset += sum(count * step for count, step in zip(skipped, steps, strict=True))
        sides.append(side.within(offset, strided_bytes(shape, tuple(steps), size)))
    return Copy(sides[0], sides[1], 0, prod(shape) * size, box.copy.arithmetic)
