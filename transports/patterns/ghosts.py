"""`ghosts`: rows that mirror those of other ranks, as in a mesh or a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor import pack, take
from convertor.messages.grouping import as_indices, as_numpy, grouped, is_one_number
from convertor.messages.indices import check_range
from datatypes.layout import Indices

from ..node.context import Context
from ..plans.parts import Blocks, Bundle, Part
from ..plans.public import Plan
from ..plans.reading import Reading
from .asking import ask_pattern
from .fields import Fields
from .forms import read_arrays
from .graph import Cells, Geometry
from .pattern import new_table

BYTES_FOR_A_ROW = 16  # in the cells, and in the table of a step


def ghosts(
    comm: Any,
    *arrays: Any,
    rows: Any,
    owners: Any,
    sources: Any,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that copies row `sources[k]` on rank `owners[k]` to row `rows[k]` here. Collective.

    Each rank lists its own ghost rows, without repeats. `rows` may also be a mask.
    """
    return ask_pattern(comm, Mirrors, (rows, owners, sources), arrays, stream, via, new_table)


class Mirrors(Geometry):
    """Each rank writes to the owners which of their rows it needs."""

    name = "ghosts"

    def __init__(
        self,
        context: Context,
        arrays: tuple[Any, ...],
        reading: Reading | None,
        rows: Any,
        owners: Any,
        sources: Any,
    ) -> None:
        self.fields = fields = Fields(*read_arrays(arrays), reading)
        self.axes = [(0,)] * len(fields.arrays)
        self.alike = {}
        rows, sources = _read_rows(rows, fields), as_indices(sources, "sources")
        if len(rows) != len(sources):
            raise ValueError(f"there are {len(rows)} rows, but {len(sources)} sources")
        _check_distinct(rows, min(array.shape[0] for array in fields.arrays))
        owners = owners if is_one_number(owners) else as_indices(owners, "owners")
        groups = grouped(owners, context.size, "owners", [len(rows)])
        self.letters = {rank: _taken(sources, chosen) for rank, chosen in groups}
        self._rows = {rank: _taken(rows, chosen) for rank, chosen in groups}

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        return [RowCells(letters, self._rows)] * len(self.axes)


def _taken(values: Indices, chosen: Any) -> Indices:
    """Those at one group's rows, which may be given as runs."""
    pack(take(values, chosen), found := np.empty(len(chosen), np.int64))
    return found


def _read_rows(given: Any, fields: Fields) -> Indices:
    """Indices, or a mask."""
    rows = as_numpy(given, "rows")
    is_mask = rows.dtype == bool and rows.ndim == 1
    for number, array in enumerate(fields.arrays):
        if not array.shape:
            raise ValueError(f"{fields.described(number)} needs 1 or more axes")
        if is_mask and array.shape[0] != len(rows):
            raise ValueError(
                f"rows is a mask of length {len(rows)}, for {fields.described(number)}"
            )
    return np.flatnonzero(rows) if is_mask else as_indices(rows, "rows")


def _check_distinct(rows: Indices, length: int) -> None:
    if len(rows):
        check_range(int(rows.min()), int(rows.max()), length)
        ordered = np.sort(rows % length)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise ValueError(f"rows has {int(repeated[0])} more than once")


class RowCells(Cells):
    """One piece for each peer: a list of rows."""

    def __init__(self, sources: dict[int, Indices], targets: dict[int, Indices]) -> None:
        self._rows = sources, targets
        self.counts = tuple(
            {peer: [len(each)] for peer, each in side.items()} for side in self._rows
        )
        self.nbytes = BYTES_FOR_A_ROW * sum(
            len(each) for side in self._rows for each in side.values()
        )

    def parts(self, side: int, peer: int, blocks: Blocks, sizes: list[int]) -> list[Part | Bundle]:
        try:
            region = take(blocks.array(0), self._rows[side][peer])
        except IndexError as error:
            raise IndexError(f"among the sources of rank {peer}, {error}") from None
        return [blocks.use.part(region, blocks.first_base)]
