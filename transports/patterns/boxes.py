"""The pieces of a field whose blocks are boxes of one global array: a halo's, or a transpose's.

`intersections.pyx` defines the tables of blocks and the rows of pieces.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import numpy as np

from convertor.messages.whole_numbers import whole_numbers
from datatypes.arguments import listed, positive
from datatypes.layout import Indices

from ..plans.parts import Blocks, Bundle, Part
from .fields import SOURCES
from .graph import Cells
from .intersections import first_overlap, pieces_between, table_of, volumes

FURTHEST = 2**60  # of a global index, so that sums of them fit in 64 bits

Told = tuple[int, bytes]  # the number of a rank's blocks, and their table


class Division(NamedTuple):
    """The blocks of all ranks."""

    table: bytes
    firsts: list[int]  # the number of each rank's first block, and then their count

    @staticmethod
    def gathered(told: Sequence[Told]) -> Division:
        counts, tables = zip(*told, strict=True)
        return Division(b"".join(tables), [0, *accumulate(counts)])

    def check_apart(self, rank: int, periods: Sequence[int], name_of: Callable[[int], str]) -> None:
        """Refuse a block of this rank that owns a cell with another. `name_of` names it."""
        ours = range(self.firsts[rank], self.firsts[rank + 1])
        if overlap := first_overlap(self.table, self.firsts[-1], ours, periods):
            block, other, low, shape = overlap
            owner = bisect_right(self.firsts, other) - 1
            what = f"block {other - self.firsts[owner]} of rank {owner}"
            raise ValueError(
                f"{name_of(block - ours.start)} overlaps {'itself' if other == block else what}, "
                f"from {tuple(low)} up to {tuple(map(add, low, shape))}"
            )


class BoxCells(Cells):
    """What the blocks of one division have of those of another. A halo has only one."""

    def __init__(
        self,
        had: Division,
        wanted: Division,
        rank: int,
        periods: Sequence[int],
        corners: bool = True,
    ) -> None:
        self._axes = len(periods)
        self._rows = pieces_between(had, wanted, rank, periods, corners)
        self.counts = {}, {}
        self.nbytes = 0
        for counts, side in zip(self.counts, self._rows, strict=True):
            for peer, rows in side.items():
                counts[peer] = volumes(rows)
                self.nbytes += rows.nbytes // (1 + (peer == rank))  # both sides have those

    def parts(self, side: int, peer: int, blocks: Blocks, sizes: list[int]) -> list[Part | Bundle]:
        return [Bundle(blocks, *self._boxes(self._rows[side][peer], side), sizes)]

    def _boxes(self, rows: Indices, side: int) -> tuple[Indices, Indices]:
        """For each piece, its block on one side with its first index there; and its shape."""
        corner = 1 + self._axes
        return rows[:, side * corner : (side + 1) * corner], rows[:, 2 * corner :]

    def all_boxes(self, side: int) -> tuple[Indices, Indices]:
        """The starts and the shapes of this rank's pieces, with an axis for the block first."""
        none = np.empty((0, 2 + 3 * self._axes), np.int64)
        corners, shapes = self._boxes(np.concatenate([none, *self._rows[side].values()]), side)
        return corners, np.insert(shapes, 0, 1, axis=1)

    @cached_property
    def sources_overlap(self) -> bool:
        """Whether any cell of this rank's is in more than one piece."""
        starts, shapes = self.all_boxes(SOURCES)
        count, axes = starts.shape
        table = table_of(starts.tolist(), shapes.tolist(), [(0, 0)] * axes)
        return first_overlap(table, count, range(count), [0] * axes) is not None


def is_list(value: Any) -> bool:
    """Whether it holds several values, as an array with any axes does."""
    return isinstance(value, tuple | list | range) or bool(getattr(value, "ndim", 0))


def read_indices(given: Any, name: str) -> Sequence[int]:
    """A list of global indices."""
    if isinstance(given, tuple | list) and all(type(each) is int for each in given):
        indices = given
    elif (values := whole_numbers(given, name)).ndim == 1:
        indices = values.tolist()
    else:
        raise ValueError(f"{name} must have one number for each axis, got {given}")
    if indices and not -FURTHEST <= min(indices) <= max(indices) <= FURTHEST:
        raise OverflowError(f"{name} must lie within 2**60 of 0, got {given}")
    return indices


def read_periods(given: Any) -> list[int] | None:
    """With 0 for an axis that has none."""
    if given is None:
        return None
    periods = listed("periods", given, "lengths or None") if is_list(given) else [given]
    if any(isinstance(each, bool | np.bool_) for each in periods):
        raise TypeError(f"periods must have each periodic axis's length, or None; got {given}")
    lengths = iter(read_indices([each for each in periods if each is not None], "periods"))
    return [0 if each is None else positive("a period", next(lengths)) for each in periods]


def periods_for(periods: list[int] | None, axes: int) -> list[int]:
    if periods is not None and len(periods) != axes:
        raise ValueError(f"periods must have {axes} entries, one for each axis, got {len(periods)}")
    return periods or [0] * axes


def shown(periods: list[int] | None) -> list[int | None] | None:
    """The periods as a program writes them."""
    return [each or None for each in periods] if periods and any(periods) else None
