"""`redistribute`: from one division of a global array into blocks to another."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from operator import add
from types import EllipsisType
from typing import Any

import numpy as np

from convertor.messages.whole_numbers import whole_numbers
from datatypes.layout import Indices

from ..node.context import Context
from ..plans.public import Plan
from ..plans.reading import Reading
from .asking import ask_pattern
from .boxes import BoxCells, Division, Told, is_list, periods_for, read_indices, read_periods, shown
from .fields import TARGETS, Fields
from .forms import read_sides
from .graph import Cells, Geometry
from .intersections import table_of
from .pattern import new_table


def redistribute(
    comm: Any,
    src: Any,
    src_start: Any,
    dst: Any,
    dst_start: Any,
    *,
    periods: Sequence[int | None] | None = None,
    gaps: bool = False,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that fills each rank's `dst` from the ranks' `src`. It is collective.

    Each is a block of one global array, whose first element has the global index `start`; a list
    of such blocks of one shape, for several fields; or None. With a list of starts, it is a list of
    blocks of one field. No two sources may overlap, and they must cover every `dst`, unless there
    may be `gaps`. `periods` has each axis's length if it is periodic, or else None.
    """
    values = src_start, dst_start, periods, gaps
    return ask_pattern(comm, Divisions, values, (src, dst), stream, via, new_table)


class Divisions(Geometry):
    """Each rank tells the boxes of both sides."""

    name = "redistribute"

    def __init__(
        self,
        context: Context,
        arrays: tuple[Any, Any],
        reading: Reading | None,
        src_start: Any,
        dst_start: Any,
        periods: Any,
        gaps: Any,
    ) -> None:
        starts = [
            whole_numbers(start, name).tolist() if hasattr(start, "shape") else start
            for start, name in ((src_start, "src_start"), (dst_start, "dst_start"))
        ]
        are_listed = [is_list(each) and len(each) > 0 and is_list(each[0]) for each in starts]
        self.fields = fields = Fields(*read_sides(*arrays, are_listed), reading)
        self._rank = context.rank
        self._periods = read_periods(periods)
        self._gaps = bool(gaps)
        self.alike = {"periods is": shown(self._periods), "gaps is": self._gaps}
        self._count = len(fields.arrays[0].shape) if fields.arrays else len(self._periods or ())
        periods_for(self._periods, self._count)
        self.axes = [tuple(range(self._count))] * len(fields.numbers)
        self._starts: list[list[Sequence[int]]] = [[], []]  # by side and block
        self.tells = [(0, b""), (0, b"")]
        for side, form in enumerate(fields.forms):
            if form.size:
                self.tells[side] = self._blocks(
                    side, starts[side] if are_listed[side] else [starts[side]]
                )

    def _blocks(self, side: int, rows: Any) -> Told:
        """Those of a side, from the start of each."""
        fields, name = self.fields, self.fields.forms[side].name
        first, *others = fields.sides[side]
        shapes: list[Sequence[int]] = [fields.arrays[number].shape for number in first]
        for numbers in others:
            if (other := fields.arrays[numbers[0]].shape) != shapes[0]:
                raise ValueError(
                    f"the fields of {name} must have one shape, got {shapes[0]} and {other}; for "
                    "several blocks, give a list of starts"
                )
        if len(rows) != len(first):
            raise ValueError(f"{name} has {len(first)} block(s) for {len(rows)} start(s)")
        starts = self._starts[side]
        for number, shape, row in zip(first, shapes, rows, strict=True):
            row = row if is_list(row) else [row]
            if slice in map(type, row) or EllipsisType in map(type, row):
                row = _from_slices(row, shape, name)
            if len(shape) != self._count:
                raise ValueError(
                    f"{fields.described(number)} needs the axes of {fields.described(0)}"
                )
            if len(row) != self._count:
                raise ValueError(f"{name}_start needs {self._count} integer(s), got {row}")
            starts.append(read_indices(row, f"{name}_start"))
        return len(starts), table_of(starts, shapes, [(0, 0)] * self._count)

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        if not self.fields.arrays:
            return []
        rank, periods = self._rank, periods_for(self._periods, self._count)
        had, wanted = map(Division.gathered, zip(*told, strict=True))
        had.check_apart(rank, periods, "src[{}]".format)
        cells = BoxCells(had, wanted, rank, periods)
        shapes = [self.fields.arrays[number].shape for number in self.fields.sides[TARGETS][0]]
        missing = sum(map(prod, shapes)) - sum(map(sum, cells.counts[TARGETS].values()))
        cells.covers = not missing
        if missing and not self._gaps:
            block, *index = _first_gap(shapes, *cells.all_boxes(TARGETS))
            raise ValueError(
                f"no src has {missing} cell(s) of dst, such as the one at "
                f"{tuple(map(add, self._starts[TARGETS][block], index))}; to leave those alone, "
                "pass gaps=True"
            )
        return [cells] * len(self.axes)


def _from_slices(start: Any, shape: Sequence[int], name: str) -> list[Any]:
    """The first index along each axis of a block, where some are given as slices.

    As in NumPy, axes that are left out at the end or at an ellipsis are whole.
    """
    at = next((axis for axis, index in enumerate(start) if index is ...), len(start))
    before, after = start[:at], start[at + 1 :]
    start = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
    if len(start) != len(shape):
        raise ValueError(f"{name}_start needs {len(shape)} indices, got {start}")
    firsts = []
    for axis, (index, length) in enumerate(zip(start, shape, strict=True)):
        cells = index if isinstance(index, slice) else slice(index, None)
        firsts.append(0 if cells.start is None else cells.start)
        if cells.step not in (None, 1) or cells.stop not in (None, firsts[-1] + length):
            raise ValueError(
                f"{name}_start has {index} on axis {axis}, but must select {length} adjacent "
                f"cells, as many as {name} has there"
            )
    return firsts


def _first_gap(blocks: list[tuple[int, ...]], starts: Indices, shapes: Indices) -> list[int]:
    """The block and the index of a cell that is in none of some pieces.

    It is found by halving the first such block along each axis in turn.
    """
    covered = np.zeros(len(blocks), np.int64)
    np.add.at(covered, starts[:, 0], shapes.prod(1))
    block = int(np.argmax(covered < list(map(prod, blocks))))
    low, high = np.array([block, *[0] * len(blocks[block])]), np.array([block + 1, *blocks[block]])
    for axis in range(len(low)):
        while high[axis] - low[axis] > 1:
            end, high[axis] = high[axis], (low[axis] + high[axis]) // 2
            common = np.minimum(starts + shapes, high) - np.maximum(starts, low)
            if common.clip(0).prod(1).sum() == (high - low).prod():
                low[axis], high[axis] = high[axis], end
    return list(low.tolist())
