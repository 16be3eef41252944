"""Layouts that are plain strided arrays of bytes, alone and in pairs."""

from collections.abc import Iterable
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from .folding import BYTE, Placed, repeat
from .layout import SHORT_TABLE, Layout, Ragged, Repeat, Run, Sequence, Table

Axis = tuple[int, int]  # a count and a stride

# NumPy solves for a common byte. Views of one array take a few steps, and this is about 0.1 ms.
SOLVER_STEPS = 1000
MOST_AXES = 64  # NumPy's limit


def axes_of(layout: Layout, itemsize: int = 1) -> list[Axis] | None:
    """The outermost first, and last the items of a run. None if the layout has a table."""
    axes = []
    while isinstance(layout, Repeat):
        axes.append((layout.count, layout.stride))
        layout = layout.child
    return [*axes, (layout.size // itemsize, itemsize)] if isinstance(layout, Run) else None


def phantom(shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> NDArray[np.uint8]:
    """An array for NumPy to calculate addresses with. It has no memory, so never read it."""
    data = (1 << 62) + offset, True
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": "|u1", "data": data}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def aligned(target: Layout, source: Layout) -> tuple[Placed, Placed]:
    """Two layouts of one size that pair the same bytes, in the order that suits memory best.

    A copy from one transposed view to another, say, becomes one from a run to a run.
    """
    has_run = Run in (type(target), type(source))
    common = None if has_run else common_axes(axes_of(target), axes_of(source))
    if common is None:
        return Placed(0, target), Placed(0, source)
    by_target, by_source = _in_order_of(0, common), _in_order_of(1, common)
    only_source_folds = isinstance(by_source[1].layout, Run) > isinstance(by_target[0].layout, Run)
    return by_source if only_source_folds else by_target


def may_meet(first: Layout, second: Layout, distance: int) -> bool:
    """False only if no byte is in both, where `second` begins `distance` after `first`."""
    return _spans_meet(first, second, distance) and any(
        _spans_meet(one, other, distance + there - here)
        and _bytes_meet(one, other, distance + there - here)
        for here, one in _pieces(first)
        for there, other in _pieces(second)
    )


def is_disjoint(layout: Layout, sorting: bool = True) -> bool:
    """True only if no byte is in it twice. Without `sorting`, a table must be in order to tell."""
    axes: list[Axis] = []  # each as the least distance between its items, and the greatest
    while isinstance(layout, Repeat | Table):
        if isinstance(layout, Repeat):
            axes.append((abs(layout.stride), abs(layout.stride) * (layout.count - 1)))
        elif len(places := layout.displacements) > 1:
            places = np.sort(places) if sorting else places
            axes.append((int(np.diff(places).min()), int(places[-1] - places[0])))
        layout = layout.child
    if not (isinstance(layout, Run) or layout.compiled(_blocks_are_disjoint, sorting)):
        return False
    span = layout.reach.high - layout.reach.low
    for least, greatest in sorted(axes):
        if least < span:
            return False
        span += greatest
    return True


def _blocks_are_disjoint(layout: Layout, sorting: bool) -> bool:
    if isinstance(layout, Sequence):
        members = layout.children
        lows, highs = np.array([member.reach[:2] for member in members]).T
    elif isinstance(layout, Ragged):
        counts, (low, high, _, _) = np.diff(layout.starts) // layout.child.size, layout.child.reach
        members, lasts = (Repeat(int(counts.max()), layout.stride, layout.child),), counts - 1
        lows, highs = low + lasts * min(0, layout.stride), high + lasts * max(0, layout.stride)
    else:
        return False  # its indices are on a device
    lows, highs = lows + layout.displacements, highs + layout.displacements
    if sorting or isinstance(layout, Sequence):
        lows, highs = np.sort(lows), np.sort(highs)
    return bool((highs[:-1] <= lows[1:]).all()) and all(is_disjoint(m, sorting) for m in members)


def common_axes(
    target: Iterable[Axis] | None, source: Iterable[Axis] | None
) -> list[tuple[int, Axis]] | None:
    """Axes that both can be split into, the innermost first, each as a count and two strides."""
    ours, theirs, common = list(target or ()), list(source or ()), []
    while ours and theirs:
        (m, here), (n, there) = ours.pop(), theirs.pop()
        count = min(m, n)
        if max(m, n) % count:
            return None
        common.append((count, (here, there)))
        ours += [(m // count, here * count)] * (m > count)
        theirs += [(n // count, there * count)] * (n > count)
    return common or None


def _in_order_of(side: int, axes: list[tuple[int, Axis]]) -> tuple[Placed, Placed]:
    """Both layouts, in the order in which that of one side goes up through its memory."""
    pair = [Placed(0, BYTE)] * 2
    for count, strides in sorted(axes, key=lambda axis: abs(axis[1][side])):
        flipped = strides[side] < 0
        pair = [
            Placed(
                offset + flipped * (count - 1) * step,
                repeat(count, -step if flipped else step, child),
            )
            for (offset, child), step in zip(pair, strides, strict=True)
        ]
    return pair[0], pair[1]


def _pieces(layout: Layout) -> list[tuple[int, Layout]]:
    """The members of a short list, such as a `concat` folds into."""
    if isinstance(layout, Sequence | Table | Ragged) and len(layout.displacements) <= SHORT_TABLE:
        places = layout.displacements.tolist()
        if isinstance(layout, Sequence):
            return list(zip(places, layout.children, strict=True))
        if isinstance(layout, Table):
            return [(at, layout.child) for at in places]
        counts = (np.diff(layout.starts) // layout.child.size).tolist()
        blocks = [repeat(count, layout.stride, layout.child) for count in counts]
        return list(zip(places, blocks, strict=True))
    return [(0, layout)]


def _spans_meet(first: Layout, second: Layout, distance: int) -> bool:
    return first.reach.low - second.reach.high < distance < first.reach.high - second.reach.low


def _bytes_meet(first: Layout, second: Layout, distance: int) -> bool:
    ours, theirs = axes_of(first), axes_of(second)
    if ours is None or theirs is None or max(len(ours), len(theirs)) > MOST_AXES:
        return True
    return _solved(tuple(ours), tuple(theirs), distance)


@lru_cache(maxsize=1024)  # a program copies the same faces on every step
def _solved(ours: tuple[Axis, ...], theirs: tuple[Axis, ...], distance: int) -> bool:
    try:
        (shape, strides), (their_shape, their_strides) = (
            zip(*ours, strict=True),
            zip(*theirs, strict=True),
        )
        pair = phantom(shape, strides), phantom(their_shape, their_strides, distance)
        return np.shares_memory(*pair, SOLVER_STEPS)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True
