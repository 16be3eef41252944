"""What each rank tells all others about its fields, and what they must have alike."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from convertor.memory.array import Array
from convertor.messages.allocating import axes_in_memory

from ..plans.graph import memory_of
from .fields import SOURCES, TARGETS, Axes, Direction, Fields, grid_first

# A plain tuple, since a class takes long to pickle:
# - what all ranks that know it must have alike, by the words for it;
# - the kind of memory that each side lies in;
# - for each field with any cells, the order of its axes in memory, with the grid's numbered first.
Outline = tuple[dict[str, Any], tuple[str, str], list[tuple[int, ...] | None]]


def outline_of(
    fields: Fields, axes: list[Axes], direction: Direction, alike: dict[str, Any]
) -> Outline:
    """It raises unless a field's blocks are alike, and those that a step writes can be written."""
    arrays, dtypes, shapes, orders = fields.arrays, [], [], []
    for number in direction.written(fields):
        if arrays[number].pointer.readonly:
            raise BufferError(f"{fields.name_of(number)} is read-only")
    for numbers, its_axes in zip(fields.numbers, axes, strict=True) if arrays else ():
        dtype, shape = _described(arrays[numbers[0]], its_axes)
        for number in {arrays[each][1::2]: each for each in numbers[1:]}.values():
            if _described(arrays[number], its_axes) != (dtype, shape):
                one, other = fields.described(numbers[0]), fields.described(number)
                raise ValueError(
                    f"{one} has {dtype}, and {other} has {arrays[number].dtype}; the blocks of one "
                    "field need one dtype, and the same axes besides the grid's"
                )
        dtypes.append(dtype)
        shapes.append(shape)
        filled = next((arrays[each] for each in numbers if 0 not in arrays[each].shape), None)
        orders.append(filled and axes_in_memory(grid_first(filled, its_axes)))
    alike["the direction is"] = "backwards" if direction.is_reversed else "forwards"
    if dtypes:
        alike["the number of fields is"] = len(dtypes)
    has_no_rows = set(axes) == {(0,)} and not any(array.shape[0] for array in arrays)
    if dtypes and not has_no_rows:
        alike["the dtypes are"] = ", ".join(dtypes)
        alike["the shapes, with * along the grid, are"] = ", ".join(shapes)
    return alike, (memory_of(fields.devices[SOURCES]), memory_of(fields.devices[TARGETS])), orders


def check_alike(outlines: list[Outline]) -> None:
    """All ranks have the same outlines, so all raise."""
    first = outlines[0][0]
    known: dict[str, tuple[int, Any]] = {}  # by the first rank that does not agree with rank 0
    for rank, (alike, _, _) in enumerate(outlines):
        for words, value in alike.items() if alike != first else ():
            other, its = (
                (0, first[words]) if words in first else known.setdefault(words, (rank, value))
            )
            if value != its:
                raise ValueError(f"on rank {other}, {words} {its}, but on rank {rank}, {value}")


def _described(array: Array, axes: Axes) -> tuple[str, str]:
    lengths = ["*" if axis in axes else length for axis, length in enumerate(array.shape)]
    return _in_words(array.dtype, tuple(lengths))


@lru_cache(maxsize=256)
def _in_words(dtype: np.dtype[Any], lengths: tuple[int | str, ...]) -> tuple[str, str]:
    return str(dtype), f"({', '.join(map(str, lengths))})"
