"""The arrays of a pattern: fields, each with an array for each of a rank's blocks."""

from __future__ import annotations

from typing import Any, NamedTuple

from convertor.memory.array import Array
from convertor.memory.device import Device

from ..plans.parts import Use
from ..plans.public import Combining
from ..plans.reading import Reading
from .forms import Form

Axes = tuple[int | None, ...]  # an array's axis along each of the grid's, or None if it lacks that

SOURCES, TARGETS = 0, 1  # the sides of a pattern: the cells that ranks have, and those they want


class Fields:
    """The `given` arrays of a plan, in the `forms` of its sides. They may have been read before."""

    def __init__(
        self, forms: tuple[Form, ...], given: tuple[Any, ...], reading: Reading | None
    ) -> None:
        sources, targets = forms[0], forms[-1]
        self.forms = forms
        if reading is None or (given and reading.count != len(given)):
            reading = Reading(given, self.name_of, True)
        self.reading = reading
        self.arrays = reading.arrays()
        count = sources.fields if sources.blocks or len(forms) == 1 else targets.fields
        if sources.blocks and targets.blocks and count != targets.fields:
            raise ValueError(f"src has {count} field(s), but dst has {targets.fields}")

        # The numbers of the arrays: by side and field, and by field alone.
        ours = _by_field(0, count, sources.blocks)
        theirs = ours if len(forms) == 1 else _by_field(sources.size, count, targets.blocks)
        self.sides = ours, theirs
        self.numbers = (
            ours if theirs is ours else [[*a, *b] for a, b in zip(*self.sides, strict=True)]
        )

        first = self._devices(0, sources.size)
        self.devices = (
            first,
            first if theirs is ours else self._devices(sources.size, reading.count),
        )

    def _devices(self, start: int, stop: int) -> set[Device | None]:
        """Those of some arrays that have any cells."""
        return {each.pointer.device for each in self.arrays[start:stop] if 0 not in each.shape}

    def name_of(self, number: int) -> str:
        first, *others = self.forms
        return (
            first.name_of(number) if number < first.size else others[0].name_of(number - first.size)
        )

    def described(self, number: int) -> str:
        return f"{self.name_of(number)} of shape {self.arrays[number].shape}"


def _by_field(first: int, fields: int, blocks: int) -> list[Any]:
    return [range(first + field * blocks, first + (field + 1) * blocks) for field in range(fields)]


class Direction(NamedTuple):
    """What a step does with the two sides."""

    is_reversed: bool  # it goes from the targets to the sources
    combining: Combining

    def side(self, sending: bool) -> int:
        return SOURCES if sending != self.is_reversed else TARGETS

    def use(self, sending: bool) -> Use:
        operation, zeroes_sends = self.combining
        return Use(zeroes_sends or not sending, operation, not sending)

    def written(self, fields: Fields) -> list[int]:
        """The numbers of the arrays that a step writes."""
        written = fields.numbers if self.combining.zeroes_sends else fields.sides[self.side(False)]
        return [number for numbers in written for number in numbers]


def lengths_along(array: Array, axes: Axes) -> tuple[int, ...]:
    shape = array.shape
    return tuple([1 if axis is None else shape[axis] for axis in axes])


def grid_first(array: Array, axes: Axes) -> Array:
    """The same array, with the grid's axes before its others."""
    if axes == tuple(range(len(axes))):
        return array
    order = (*axes, *(axis for axis in range(len(array.shape)) if axis not in axes))
    strides = tuple([0 if axis is None else array.strides[axis] for axis in order])
    return array._replace(shape=lengths_along(array, order), strides=strides)
