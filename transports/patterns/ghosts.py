"""`ghosts`: rows that mirror those of other ranks, as in a mesh or a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.messages.indices import check_range
from convertor.messages.whole_numbers import as_indices, is_one_number
from datatypes.layout import Indices

from ..node.context import Context
from ..plans.public import Plan
from ..plans.reading import Reading
from .asking import ask_pattern
from .fields import Fields
from .forms import read_arrays
from .graph import Cells, Geometry
from .numbered import Numbered
from .pattern import new_table
from .rows import RowCells, as_mask, by_rank, row_counts


def ghosts(
    comm: Any,
    *arrays: Any,
    rows: Any = None,
    owners: Any = None,
    sources: Any = None,
    ids: Any = None,
    owned: Any = None,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that fills the arrays' ghost rows from the rows that they mirror. It is collective.

    With `ids`, row k has the global number `ids[k]`, and mirrors the owned row with that number.
    `owned` is a mask, or the number of leading rows that this rank owns. Without it, the first row
    on the lowest rank owns a number.

    Otherwise row `rows[k]` mirrors row `sources[k]` on rank `owners[k]`. Each rank lists its own
    ghost rows, without repeats, or gives a mask.
    """
    lists = rows, owners, sources
    if ids is not None:
        return ask_pattern(comm, Numbered, (ids, owned, lists), arrays, stream, via, new_table)
    return ask_pattern(comm, Mirrors, (*lists, owned), arrays, stream, via, new_table)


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
        owned: Any,
    ) -> None:
        if rows is None or owners is None or sources is None or owned is not None:
            raise TypeError("ghosts needs either ids, or rows, owners and sources")
        self.fields = fields = Fields(*read_arrays(arrays), reading)
        self.axes = [(0,)] * len(fields.arrays)
        self.alike = {}
        mask = as_mask(rows, "rows", fields)
        rows = as_indices(rows, "rows") if mask is None else np.flatnonzero(mask)
        sources = as_indices(sources, "sources")
        if len(rows) != len(sources):
            raise ValueError(f"there are {len(rows)} rows, but {len(sources)} sources")
        for index in np.flatnonzero(sources < 0):
            raise ValueError(f"sources must not be negative, got {sources[index]} at index {index}")
        self._are_ghosts = [_mask_of(rows, count) for count in sorted(set(row_counts(fields)))]
        owners = owners if is_one_number(owners) else as_indices(owners, "owners")
        tables = by_rank(owners, context.size, "owners", rows, sources)
        self._rows = {rank: its_rows for rank, (its_rows, _) in tables.items()}
        self.letters = {rank: its_sources for rank, (_, its_sources) in tables.items()}

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        for rank, sources in letters.items():
            for is_ghost in self._are_ghosts:
                if (last := sources.max()) >= len(is_ghost):
                    raise IndexError(
                        f"among the sources of rank {rank}, index {last} is out of range for "
                        f"{len(is_ghost)} rows"
                    )
                for row in sources[is_ghost[sources]]:
                    raise ValueError(
                        f"row {row} is among the sources of rank {rank}, but is itself a ghost; "
                        "name the row that it mirrors, or pass ids="
                    )
        return [RowCells(letters, self._rows)] * len(self.axes)


def _mask_of(rows: Indices, count: int) -> np.ndarray[Any, Any]:
    """That of some rows among so many. None may be there twice."""
    mask = np.zeros(count, bool)
    if len(rows):
        check_range(int(rows.min()), int(rows.max()), count)
        mask[rows] = True
        if np.count_nonzero(mask) < len(rows):
            raise ValueError(f"rows has {np.bincount(rows % count).argmax()} more than once")
    return mask
