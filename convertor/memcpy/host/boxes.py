"""Chooses the loops for each copy of a step, and walks those that share cache lines together."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from datatypes.axes import Axis, aligned, axes_of, common_axes, is_disjoint, may_meet
from datatypes.layout import Layout

from ..copies import Copy, Side

Loop = tuple[int, int, int]  # a count, and the strides of the target and of the source

SMALL_TWINS = 256  # bytes (plans)


class Limits(NamedTuple):
    """The engine's constants of the same names."""

    box_axes: int
    line: int
    short_row: int
    small_tile: int
    streamed_run: int
    cold_bytes: int
    shuffled_items: int


class Box(NamedTuple):
    """A copy whose two sides are the same loops with different strides."""

    loops: tuple[Loop, ...]  # the outermost first, and at least one
    length: int  # of a run
    reads_far: bool  # the source is the side that is spread over more memory


class Record(NamedTuple):
    """What the engine runs: a box, with or without a twin of the same loops; or any other copy."""

    copy: Copy
    box: Box | None
    twin: Copy | None = None


def records(copies: list[Copy], limits: Limits) -> list[Record]:
    """The copies, in an order that gives the same result."""
    found: list[Record | None] = []
    alike: dict[object, list[int]] = defaultdict(list)  # the numbers of boxes that may be twins
    turns: dict[int, int] = defaultdict(int)  # by cluster: how many copies it has had
    turn_of = []
    for number, copy in enumerate(copies):
        found.append(record := _record(copy, limits))
        turn_of.append(turns[copy.cluster])
        turns[copy.cluster] += 1
        if record.box and record.box.length <= limits.streamed_run:
            alike[record.box, _far_side(record).base, copy.arithmetic, copy.cluster].append(number)

    for numbers in (each for each in alike.values() if len(each) > 1):
        if not copies[numbers[0]].cluster:
            numbers.sort(key=lambda number: _far_side(found[number]).first.address)
        for one, other in pairwise(numbers):
            first, second = found[one], found[other]
            is_next = not copies[one].cluster or turn_of[other] == turn_of[one] + 1
            if first and second and is_next and (both := _together(first, second)):
                found[one], found[other] = both, None
    return [record for record in found if record]


def _far_side(record: Record | None) -> Side:
    assert record and record.box
    return record.copy.source if record.box.reads_far else record.copy.target


def _together(first: Record, second: Record) -> Record | None:
    """One record for two boxes with the same loops, if their runs adjoin or share their rows.

    Small boxes gain wherever they lie, since to enter their loops takes as long as to run them.
    """
    (one, box, _), other = first, second.copy
    assert box
    distance = other.target.first.address - one.target.first.address
    if one.cluster and may_meet(one.target.layout, other.target.layout, distance):
        return None
    sides = (other.target, one.target), (other.source, one.source)
    if all(_follows(side, before, box.length) for side, before in sides):
        return Record(one, box._replace(length=2 * box.length))
    _, to_stride, from_stride = box.loops[-1]
    apart = _far_side(second).first.address - _far_side(first).first.address
    is_small = one.stop <= SMALL_TWINS
    if is_small or abs(apart) < abs(from_stride if box.reads_far else to_stride):
        return Record(one, box, other)
    return None


def _follows(side: Side, before: Side, distance: int) -> bool:
    moves_alike = (side.base, side.slot_stride) == (before.base, before.slot_stride)
    return moves_alike and side.first.address == before.first.address + distance


def _record(copy: Copy, limits: Limits) -> Record:
    target, source, arithmetic = copy.target, copy.source, copy.arithmetic
    ours, theirs = target.layout.compiled(_axes), source.layout.compiled(_axes)
    if not (ours and theirs and copy.is_whole):
        return Record(copy, None)
    if arithmetic and arithmetic.operation and arithmetic.factor:  # a box has only one loop
        return Record(copy, None)
    is_free = target.layout.compiled(is_disjoint)
    box = _box(ours, theirs, is_free, arithmetic is not None, limits)
    if box and arithmetic and box.length % arithmetic.dtype.itemsize:  # the source splits elements
        box = None
    if box is None and is_free and arithmetic is None:
        here, there = aligned(target.layout, source.layout)
        copy = copy._replace(target=target.within(*here), source=source.within(*there))
    return Record(copy, box)


def _axes(layout: Layout) -> tuple[Axis, ...]:
    return tuple(axes_of(layout) or ())


@lru_cache(maxsize=1024)
def _box(
    target: tuple[Axis, ...],
    source: tuple[Axis, ...],
    is_free: bool,
    computes: bool,
    limits: Limits,
) -> Box | None:
    """The loops, in any order if that `is_free`. None leaves the copy to the layouts' walker."""
    if (common := common_axes(target, source)) is None:
        return None
    loops = [(count, *strides) for count, strides in reversed(common)]
    length, _, _ = loops.pop()
    spans = [sum((loop[0] - 1) * abs(loop[side]) for loop in loops) for side in (1, 2)]
    reads_far = spans[1] > spans[0]
    if is_free:
        loops.sort(key=lambda loop: -abs(loop[2 if reads_far else 1]))
    while loops and loops[-1][1:] == (length, length):
        length *= loops.pop()[0]
    loops = loops or [(1, length, length)]
    is_packed = len(target) == 1 or len(source) == 1
    if len(loops) > 1 + limits.box_axes:
        return None
    if not computes and _walker_is_faster(loops, length, is_packed, limits):
        return None
    has_short_rows = length < limits.streamed_run and loops[-1][0] < limits.short_row
    if is_free and has_short_rows and len(loops) > 1 and loops[-2][0] > loops[-1][0]:
        loops[-2:] = loops[-1], loops[-2]
    return Box(tuple(loops), length, reads_far)


def _walker_is_faster(loops: list[Loop], length: int, is_packed: bool, limits: Limits) -> bool:
    """It has tiles for a transposition, shuffles for tiny strides, and prefetches long runs."""
    nbytes = length
    for count, _, _ in loops:
        nbytes *= count
    if length > limits.line:
        return is_packed and nbytes >= limits.cold_bytes
    count, *strides = loops[-1]
    if is_packed and length <= 4 and max(map(abs, strides)) <= limits.line // 4:
        return count >= limits.shuffled_items
    is_transposed = any(
        abs(loops[-1][side]) > min(abs(loop[side]) for loop in loops) for side in (1, 2)
    )
    return is_transposed and nbytes > limits.small_tile * length
