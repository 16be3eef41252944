"""Which of many layouts may share a byte, found without comparing them in pairs."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

from .axes import Axis, axes_of, may_meet
from .folding import Placed
from .layout import Layout

MOST_STRIDES = 8  # that are tried on one span of memory
MOST_COMPARED = 64  # in a larger cluster, some are taken to meet
NO_STRIDE = 1 << 66  # beyond all addresses


class _Box(NamedTuple):
    number: int
    low: int
    axes: list[Axis]  # with positive strides, around a run
    run: int


def clusters(placed: list[Placed]) -> list[list[int]]:
    """The numbers of some layouts, in groups of two or more. Only those of one group may meet.

    Boxes of one array lie apart along some axis, which shows in their addresses modulo the stride
    of the axis before. So a sweep for each stride separates them.
    """
    found = []
    for span in _split([_box(*each) for each in enumerate(placed)], NO_STRIDE):
        groups, strides = [span], Counter(stride for box in span for _, stride in box.axes)
        for stride, _ in sorted(strides.most_common(MOST_STRIDES), reverse=True):
            groups = [part for group in groups for part in _split(group, stride)]
        found += [sorted(box.number for box in group) for group in groups]
    return found


def any_meet(placed: list[Placed]) -> bool:
    """False only if no two of some layouts share a byte."""
    for cluster in clusters(placed):
        if len(cluster) > MOST_COMPARED:
            return True
        for (here, one), (there, other) in combinations([placed[i] for i in cluster], 2):
            if may_meet(one, other, there - here):
                return True
    return False


def _box(number: int, placed: Placed) -> _Box:
    low, axes, run = placed.layout.compiled(_outline)
    return _Box(number, placed.offset + low, axes, run)


def _outline(layout: Layout) -> tuple[int, list[Axis], int]:
    low, high, _, _ = layout.reach
    *axes, (run, _) = axes_of(layout) or [(high - low, 1)]
    return low, [(n, abs(step)) for n, step in axes if step], run


def _split(boxes: list[_Box], modulus: int) -> list[list[_Box]]:
    """The groups of two or more whose arcs overlap, on a circle of addresses."""
    groups: list[list[_Box]] = []
    starts, end = [], 0
    for start, box in sorted((box.low % modulus, box) for box in boxes):
        if start >= end:
            groups.append([])
            starts.append(start)
        groups[-1].append(box)
        length = box.run + sum([(n - 1) * step for n, step in box.axes if step % modulus])
        end = max(end, start + length)
    wrapped = sum(start < end - modulus for start in starts[:-1])
    for group in groups[:wrapped]:
        groups[-1] += group
    return [group for group in groups[wrapped:] if len(group) > 1]
