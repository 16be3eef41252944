"""A layout's runs in NumPy batches, from any packed position.

The runs are numbered in pack order, so that a batch is array arithmetic on their numbers.
"""

from bisect import bisect_right

import numpy as np

from .layout import Indexed, Indices, Layout, Ragged, Repeat, Sequence, Table

MOST_COMPARED = 1 << 20  # runs, each of which takes about a hundred bytes


def runs_between(layout: Layout, start: int, stop: int, limit: int) -> tuple[Indices, Indices]:
    """The offsets and lengths of the first `limit` segments of a fragment that is not empty."""
    first, end = _number_at(layout, start), _number_at(layout, stop - 1) + 1
    wanted = limit + 1  # one more shows that the last segment has ended
    while True:
        numbers = np.arange(first, min(first + wanted, end))
        positions = _positions(layout, numbers)
        positions[0] = start
        offsets = layout.locate(positions)
        begins = np.flatnonzero(np.append(True, np.diff(offsets) != np.diff(positions)))
        if len(begins) > limit or first + wanted >= end:
            lengths = np.diff(positions[begins], append=stop)
            return offsets[begins[:limit]], lengths[:limit]
        wanted *= 2


def runs_meet(first: Layout, second: Layout, distance: int) -> bool:
    """Whether a byte is in both, where `second` begins `distance` after `first`. Neither is empty.

    It is True also where the runs are too many to compare.
    """
    if max(_count(first), _count(second)) > MOST_COMPARED:
        return True
    starts, lengths = runs_between(first, 0, first.size, MOST_COMPARED)
    theirs, their_lengths = runs_between(second, 0, second.size, MOST_COMPARED)
    theirs = theirs + distance
    # Of the runs that begin before one of theirs ends, some have not ended before it begins.
    begun = np.searchsorted(np.sort(starts), theirs + their_lengths)
    ended = np.searchsorted(np.sort(starts + lengths), theirs, side="right")
    return bool((begun > ended).any())


def _count(layout: Layout) -> int:
    match layout:
        case Ragged(displacements) if layout.contiguous_blocks:
            return len(displacements)
        case Repeat() | Table() | Indexed() | Ragged():
            return layout.size // layout.child.size * _count(layout.child)
        case Sequence():
            return int(layout.compiled(_first_numbers)[-1])
    return 1


def _first_numbers(layout: Sequence) -> Indices:
    return np.cumsum([0, *map(_count, layout.children)], dtype=np.int64)


def _number_at(layout: Layout, position: int) -> int:
    """The run that holds a packed position."""
    match layout:
        case Ragged(_, starts) if layout.contiguous_blocks:
            return bisect_right(starts, position) - 1
        case Repeat() | Table() | Indexed() | Ragged():
            item, inside = divmod(position, layout.child.size)
            return item * _count(layout.child) + _number_at(layout.child, inside)
        case Sequence(_, starts, children):
            member = bisect_right(starts, position) - 1
            inside = _number_at(children[member], position - int(starts[member]))
            return int(layout.compiled(_first_numbers)[member]) + inside
    return 0


def _positions(layout: Layout, numbers: Indices) -> Indices:
    """The packed position at which each of these runs begins."""
    match layout:
        case Ragged(_, starts) if layout.contiguous_blocks:
            positions: Indices = starts[numbers]
        case Repeat() | Table() | Indexed() | Ragged():
            items, inside = np.divmod(numbers, _count(layout.child))
            positions = items * layout.child.size + _positions(layout.child, inside)
        case Sequence(_, starts, children):
            firsts = layout.compiled(_first_numbers)
            members = np.searchsorted(firsts, numbers, side="right") - 1
            positions = starts[members]
            for member in np.unique(members):
                its = members == member
                positions[its] += _positions(children[member], numbers[its] - firsts[member])
        case _:
            positions = np.zeros_like(numbers)
    return positions
