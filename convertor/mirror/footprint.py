"""What an index chooses of an array, and which blocks that lies in."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datatypes.axes import axes_of, phantom
from datatypes.layout import Layout

from ..memory.array import Array

Numbers = NDArray[np.int64]  # of blocks

BASIC = {int, slice, type(None), type(...)}


class Footprint(NamedTuple):
    touched: Numbers
    covered: Numbers  # those of them that have no other bytes
    span: tuple[int, int] | None  # its bytes, if they are one run


def is_basic(where: Any) -> bool:
    """Whether NumPy answers the index with a view."""
    return all(type(each) in BASIC or isinstance(each, np.integer) for each in np.index_exp[where])


def as_view_index(where: Any) -> tuple[Any, ...]:
    """The same index, but one that gives even a single element as a view."""
    if not is_basic(where):
        raise IndexError(
            f"where must be made of integers and slices, to give a view; got {where!r}"
        )
    indices = np.index_exp[where]
    return indices if any(each is Ellipsis for each in indices) else (*indices, ...)


def tidy(where: Any, shape: tuple[int, ...]) -> Any:
    """The same index in Python's integers, and with each empty slice as 0:0.

    pyopencl multiplies by a stride in the index's own type, and misreads slices such as 3:1.
    """
    indices, axis = list(np.index_exp[where]), 0
    named = sum(each is not None and each is not Ellipsis for each in indices)
    for i, each in enumerate(indices):
        if isinstance(each, slice):
            chosen = range(shape[axis])[each] or range(0)
            indices[i] = slice(chosen.start, None if chosen.stop < 0 else chosen.stop, chosen.step)
        elif isinstance(each, np.integer):
            indices[i] = int(each)
        axis += len(shape) - named if each is Ellipsis else each is not None
    return tuple(indices)


def indexed(array: Array, where: tuple[Any, ...]) -> Array:
    whole = phantom(array.shape, array.strides)
    part = whole[where]
    offset = part.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    return Array(array.pointer + offset, part.shape, part.strides, array.dtype)


@lru_cache(maxsize=64)  # a program returns to the same places
def footprint(offset: int, layout: Layout, block_bytes: int, nbytes: int) -> Footprint:
    """Of a view that begins at `offset` in a contiguous array of `nbytes`."""
    if not layout.size:
        return Footprint(np.empty(0, np.int64), np.empty(0, np.int64), None)
    # A stretch has no gap as long as a block, so it touches every block between its ends.
    starts: Any = offset + layout.reach.low  # an array, if there are several stretches
    stretch, contiguous = 1, True
    for step, count in sorted((abs(stride), count) for count, stride in axes_of(layout) or ()):
        if type(starts) is int and step - stretch < block_bytes:
            contiguous, stretch = contiguous and step == stretch, stretch + (count - 1) * step
        else:
            starts = np.add.outer(np.arange(count) * step, starts).ravel()
    stops = starts + stretch
    touched = _between(starts // block_bytes, -(-stops // block_bytes))
    touched.flags.writeable = False  # strategies see it
    ends = (stops + (stops == nbytes) * (block_bytes - 1)) // block_bytes  # the last may be short
    covered = _between(-(-starts // block_bytes), ends) if contiguous else touched[:0]
    return Footprint(
        touched, covered, (starts, stops) if contiguous and type(starts) is int else None
    )


def _between(firsts: Any, ends: Any) -> Numbers:
    """Each number that lies in one of the ranges, once."""
    if type(firsts) is int:
        return np.arange(firsts, ends)
    ends, lowest = np.maximum(ends, firsts), firsts.min()
    length = ends.max() - lowest + 1
    edges = np.bincount(firsts - lowest, None, length) - np.bincount(ends - lowest, None, length)
    numbers: Numbers = lowest + np.flatnonzero(edges.cumsum())
    return numbers
