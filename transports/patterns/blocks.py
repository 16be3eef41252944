"""The geometry of a halo whose ranks each have any number of blocks, anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.messages.whole_numbers import whole_numbers

from ..node.context import Context
from ..plans.reading import Reading
from .boxes import BoxCells, Division, Told, is_list, periods_for, read_indices, read_periods, shown
from .fields import Axes, Fields, lengths_along
from .forms import read_blocks
from .graph import Cells, Geometry
from .intersections import table_of
from .layers import Layers, axes_alike, reduced_axes


class Scattered(Geometry):
    """Each rank tells its blocks of each field."""

    name = "halo with starts"

    def __init__(
        self,
        context: Context,
        arrays: tuple[Any, ...],
        reading: Reading | None,
        width: Any,
        corners: Any,
        axes: Any,
        staggered: Any,
        starts: Any,
        periods: Any,
    ) -> None:
        if staggered is not None:
            raise TypeError("staggered needs a Cartesian communicator, and so takes no starts")
        self._rank = context.rank
        self._layers = layers = Layers(width, corners, axes)
        self._periods = read_periods(periods)
        self._starts = _read_starts(starts)
        self.fields = fields = Fields(*read_blocks(arrays, len(self._starts)), reading)
        self.axes = [()] * len(fields.numbers)
        self.tells = [(0, b"")] * len(fields.numbers)
        self.alike = {
            "corners is": layers.corners,
            "periods is": shown(self._periods),
            "the number of fields is": len(fields.numbers),
        }
        if self._starts:
            count = len(self._starts[0])
            self._periods = periods_for(self._periods, count)
            self.axes = [layers.axes_of(fields, numbers[0], count) for numbers in fields.numbers]
            reduced, self.tells = zip(*map(self._blocks, fields.numbers, self.axes), strict=True)
            self.alike |= axes_alike(self.axes, list(reduced))

    def _blocks(self, numbers: Sequence[int], axes: Axes) -> tuple[list[int], Told]:
        """The axes along which a field is reduced, and its blocks."""
        fields, widths = self.fields, self._layers.widths(len(axes))
        first = fields.arrays[numbers[0]]
        reduced = reduced_axes(fields, numbers[0], axes, widths)
        lengths = {first.shape: lengths_along(first, axes)}  # by shape
        for number in numbers:
            if (array := fields.arrays[number]).shape not in lengths:
                has_same_axes = len(array.shape) == len(first.shape)
                if not has_same_axes or reduced_axes(fields, number, axes, widths) != reduced:
                    one, other = fields.described(numbers[0]), fields.described(number)
                    raise ValueError(f"{one} and {other} differ in the axes that have ghosts")
                lengths[array.shape] = lengths_along(array, axes)
        shapes: list[Sequence[int]] = [lengths[fields.arrays[number].shape] for number in numbers]
        widths = [(0, 0) if axis in reduced else pair for axis, pair in enumerate(widths)]
        return reduced, (len(numbers), table_of(self._starts, shapes, widths))

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        if not self._starts:
            return []
        assert self._periods is not None
        rank, periods, corners = self._rank, self._periods, self._layers.corners
        found: dict[tuple[Told, ...], Cells] = {}  # fields often have the same
        by_field = list(zip(*told, strict=True))
        for field, blocks in enumerate(by_field):
            if blocks not in found:
                division = Division.gathered(blocks)
                division.check_apart(rank, periods, f"the interior of fields[{field}][{{}}]".format)
                found[blocks] = BoxCells(division, division, rank, periods, corners)
        return [found[blocks] for blocks in by_field]


def _read_starts(given: Any) -> list[Sequence[int]]:
    rows = whole_numbers(given, "starts").tolist() if hasattr(given, "shape") else given
    if not (is_list(rows) and all(map(is_list, rows)) and len(set(map(len, rows))) <= 1):
        raise ValueError(
            "starts must have a tuple for each block, with an index for each axis, as in "
            "[(0,), (8,)]"
        )
    return [read_indices(row, "starts") for row in rows]
