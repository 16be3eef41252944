"""The ghost layers of a halo's blocks, as both kinds of grid have them."""

from __future__ import annotations

from typing import Any

from datatypes.arguments import integer, listed, natural

from .boxes import is_list
from .fields import Axes, Fields, lengths_along

Pair = tuple[int, int]  # for the low side and the high one


class Layers:
    """A halo's arguments about its ghosts."""

    def __init__(self, width: Any, corners: Any, axes: Any) -> None:
        self.width = _read_width(width)
        self.corners = bool(corners)
        self.axes = _read_axes(axes)

    def widths(self, count: int) -> list[Pair]:
        """For each of so many axes."""
        each = [self.width] * count if isinstance(self.width, int) else self.width
        pairs: list[Any] = [(one, one) if isinstance(one, int) else one for one in each]
        if len(pairs) != count or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"width must be an integer, or {count} integer(s) or pair(s) (low, high), as in "
                f"{[(1, 2)] * count}, got {self.width!r}"
            )
        return pairs

    def axes_of(self, fields: Fields, number: int, count: int) -> Axes:
        """Those of an array that lie along a grid with so many."""
        rank = len(fields.arrays[number].shape)
        if self.axes is None:
            if rank < count:
                raise ValueError(f"{fields.described(number)} needs {count} or more axes")
            return tuple(range(count))
        named = [axis for axis in self.axes if axis is not None]
        if not all(-rank <= axis < rank for axis in named):
            raise IndexError(f"axes {[*self.axes]} are out of range for {fields.described(number)}")
        if len(self.axes) != count or len({axis % rank for axis in named}) != len(named):
            raise ValueError(
                f"axes must be {count} different ones, as the grid has, got {[*self.axes]}"
            )
        return tuple([axis if axis is None else axis % rank for axis in self.axes])


def _read_width(given: Any, depth: int = 0) -> Any:
    """An integer, or tuples of them."""
    if depth == 2 or not is_list(given):
        return natural("width", given)
    return tuple([_read_width(each, depth + 1) for each in listed("width", given, "integers")])


def _read_axes(given: Any) -> Axes | None:
    if given is None:
        return None
    axes = listed("axes", given, "integers") if is_list(given) else [given]
    return tuple([axis if axis is None else integer("each of axes", axis) for axis in axes])


def reduced_axes(fields: Fields, number: int, axes: Axes, widths: list[Pair]) -> list[int]:
    """The grid's axes along which an array has no ghosts, since it has only one cell."""
    reduced = []
    for along, length in enumerate(lengths_along(fields.arrays[number], axes)):
        if axes[along] is None or length < sum(widths[along]):
            if length != 1:
                raise no_room(fields, number, widths[along], axes[along])
            reduced.append(along)
    return reduced


def axes_alike(axes: list[Axes], reduced: list[list[int]]) -> dict[str, Any]:
    """The `Geometry.alike` for the axes of each field."""
    return {
        "the arrays' axes along the grid are": axes,
        "the grid's axes along which each has length 1, and no room for ghosts, are": reduced,
    }


def no_room(fields: Fields, number: int, widths: Pair, axis: int | None) -> ValueError:
    return ValueError(f"{fields.described(number)} has no room for widths {widths} on axis {axis}")
