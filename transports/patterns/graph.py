"""What a pattern moves, whatever the dtypes, memory and strides of its arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from ..plans.parts import Blocks, Bundle, Part
from .fields import Axes, Fields, lengths_along


class Cells(ABC):
    """The pieces of one field, in cells of the grid or in rows. A side is SOURCES or TARGETS."""

    counts: tuple[dict[int, list[int]], ...]  # by side and peer: the cells of each piece
    nbytes: int  # that it holds
    covers = False  # a step forwards writes every cell of its targets

    @abstractmethod
    def parts(self, side: int, peer: int, blocks: Blocks, sizes: list[int]) -> list[Part | Bundle]:
        """A peer's pieces, of some `sizes` in bytes, in the blocks of one side."""


class Graph(NamedTuple):
    """The reverse of a plan has the same one, and so has its adjoint."""

    number: int  # the same on all ranks, and for no other pattern of the communicator
    axes: list[Axes]  # by field
    cells: list[Cells]  # by field
    lengths: list[tuple[int, ...]]  # along the grid's axes, of each block of the first field

    @staticmethod
    def of(number: int, fields: Fields, axes: list[Axes], cells: list[Cells]) -> Graph:
        first = fields.numbers[0] if fields.arrays else ()
        return Graph(number, axes, cells, [lengths_along(fields.arrays[n], axes[0]) for n in first])

    def like(self, fields: Fields) -> Graph:
        """That of other fields, whose blocks must have the lengths of the first field's."""
        for numbers in fields.numbers:
            for number, lengths in zip(numbers, self.lengths, strict=True):
                array, axes = fields.arrays[number], self.axes[0]
                is_short = any(axis is not None and axis >= len(array.shape) for axis in axes)
                if is_short or lengths_along(array, axes) != lengths:
                    raise ValueError(
                        f"{fields.described(number)} must have the lengths {lengths} along its "
                        f"axes {axes}, as in the plan's first field"
                    )
        count = len(fields.numbers)
        return self._replace(axes=self.axes[:1] * count, cells=self.cells[:1] * count)


class Geometry(ABC):
    """A pattern's arguments on one rank, which making it checks.

    It is made of the context, the arrays, their `Reading` or None, and the other arguments.
    """

    name: ClassVar[str]
    fields: Fields
    axes: list[Axes]  # by field
    alike: dict[str, Any]  # what all ranks that know it must have alike, by the words for it
    tells: Any = None  # all ranks
    letters: dict[int, Any] = {}  # by rank  # noqa: RUF012

    @abstractmethod
    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        """Those of each field, from what the ranks have told and written."""
