"""The geometry of a halo on a Cartesian communicator, where each rank has one block."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import chain, product
from math import prod
from typing import Any

import numpy as np

from datatypes.arguments import integer

from ..node.context import Context
from ..plans.reading import Reading
from .boxes import BoxCells, Division, is_list
from .fields import Fields, lengths_along
from .forms import read_arrays
from .graph import Cells, Geometry
from .layers import Layers, Pair, axes_alike, no_room, reduced_axes

# Of one array on one rank, along one axis: its length, its widths, and whether it is staggered.
Extent = tuple[int, Pair, bool]


class Cartesian(Geometry):
    """Each rank tells the extents of its arrays."""

    name = "halo"

    def __init__(
        self,
        context: Context,
        arrays: tuple[Any, ...],
        reading: Reading | None,
        width: Any,
        corners: Any,
        axes: Any,
        staggered: Any,
        periods: Any,
    ) -> None:
        if periods is not None:
            raise TypeError("periods needs starts; a Cartesian communicator has its own")
        self._context = context
        self._layers = layers = Layers(width, corners, axes)
        self.fields = fields = Fields(*read_arrays(arrays), reading)
        count = len(context.grid.dims)
        widths = layers.widths(count)
        staggered = _read_staggered(staggered, len(fields.arrays), count)
        all_axes, extents, all_reduced = [], [], []
        for number, array in enumerate(fields.arrays):
            axes = layers.axes_of(fields, number, count)
            reduced = reduced_axes(fields, number, axes, widths)
            its: list[Extent] = []
            for along, length in enumerate(lengths_along(array, axes)):
                is_staggered = staggered is not None and along in staggered[number]
                if along in reduced:
                    its.append((1, (0, 0), False))
                elif is_staggered and length == sum(widths[along]):
                    raise no_room(fields, number, widths[along], axes[along])
                else:
                    its.append((length, widths[along], is_staggered))
            all_axes.append(axes)
            extents.append(tuple(its))
            all_reduced.append(reduced)
        if staggered is None and len(extents) > 1:
            _refuse_staggering(fields, extents, all_reduced, context)
        self.axes = all_axes
        self.tells = extents
        self.alike = {"corners is": layers.corners, "staggered is": staggered}
        self.alike |= axes_alike(all_axes, all_reduced)

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        by_extents: dict[object, Cells] = {}
        found = []
        for number, extents in enumerate(zip(*told, strict=True)):
            if extents not in by_extents:
                by_extents[extents] = self._cells(extents, number)
            found.append(by_extents[extents])
        return found

    def _cells(self, extents: Sequence[Sequence[Extent]], number: int) -> Cells:
        """Those of one array, from its extents on each rank."""
        context, corners = self._context, self._layers.corners
        dims, are_periodic, coords = context.grid
        lines, periods = [], []
        for axis, (count, at) in enumerate(zip(dims, coords, strict=True)):
            step = prod(dims[axis + 1 :])
            ranks = range(context.rank - at * step, context.rank + (count - at) * step, step)
            _check_face(extents, context.rank, ranks[at - 1], axis, number)
            has_walls = not are_periodic[axis]
            line, length = _line([extents[r][axis] for r in ranks], has_walls, corners)
            lines.append(line)
            periods.append(0 if has_walls else length)
        table = b"".join(chain.from_iterable(product(*lines)))
        division = Division(table, list(range(context.size + 1)))
        return BoxCells(division, division, context.rank, periods, corners)


def _read_staggered(given: Any, count: int, grid_axes: int) -> list[list[int]] | None:
    """The grid's axes for each of so many arrays."""

    def axes_in(entry: Any) -> list[int]:
        axes = [] if entry is None else entry if is_list(entry) else [entry]
        if any(isinstance(axis, bool | np.bool_) for axis in axes):
            raise TypeError(f"staggered must name axes by their numbers, got {given!r}")
        numbers = [integer("each axis in staggered", axis) for axis in axes]
        if not all(-grid_axes <= axis < grid_axes for axis in numbers):
            raise IndexError(f"staggered is {given!r}, but the grid has {grid_axes} axes")
        return sorted({axis % grid_axes for axis in numbers})

    if given is None:
        return None
    entries = list(given) if is_list(given) else [given]
    if not entries:
        return [[]] * count
    if count == 1 and not any(map(is_list, entries)) and entries[0] is not None:
        entries = [entries]
    staggered = list(map(axes_in, entries))
    if len(staggered) != count:
        raise ValueError(
            f"staggered must have the axes of each of the {count} array(s), as in [(), (0,), (1,)] "
            f"for p, u and v; got {given!r}"
        )
    return staggered


def _refuse_staggering(
    fields: Fields, extents: list[tuple[Extent, ...]], reduced: list[list[int]], context: Context
) -> None:
    """An array that is one longer than another may own its last point, or share it."""
    for axis, (count, is_periodic, at) in enumerate(zip(*context.grid, strict=True)):
        numbers = {its[axis][0]: n for n, its in enumerate(extents) if axis not in reduced[n]}
        for length, number in numbers.items() if is_periodic or at < count - 1 else ():
            if length - 1 in numbers:
                raise ValueError(
                    f"{fields.described(number)} is one longer than "
                    f"{fields.described(numbers[length - 1])} along the grid's axis {axis}. If its "
                    "last point is the next block's first, name that axis in staggered=; if not, "
                    "pass staggered=()"
                )


def _check_face(
    extents: Sequence[Sequence[Extent]], rank: int, other: int, axis: int, number: int
) -> None:
    """Blocks in a line along one axis must be alike along the others."""
    for across, (ours, theirs) in enumerate(zip(extents[rank], extents[other], strict=True)):
        if across != axis and ours != theirs:
            raise ValueError(
                f"along the grid's axis {across}, arrays[{number}] has length {ours[0]} and widths "
                f"{ours[1]}, but on rank {other} length {theirs[0]} and widths {theirs[1]}. These "
                f"must agree, since the ranks are neighbours along axis {axis}"
            )


def _line(extents: list[Extent], has_walls: bool, corners: bool) -> tuple[list[bytes], int]:
    """What a table has for each block along an axis, and the cells of them all.

    With corners, a block owns its ghosts at a wall, as in an exchange of whole slabs.
    """
    line, start = [], 0
    for at, (length, (low, high), is_staggered) in enumerate(extents):
        origin, end = start - low, start - low + length
        first, core_end = start, end - high
        start = stop = core_end - is_staggered
        owned_first = origin if has_walls and corners and at == 0 else first
        if has_walls and at == len(extents) - 1:
            stop = end if corners else core_end
        line.append(struct.pack("6q", origin, end, owned_first, stop, first, core_end))
    return line, start
