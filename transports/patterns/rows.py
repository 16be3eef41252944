"""The pieces of a field whose cells are the rows of arrays, chosen by lists of indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor import pack, take
from convertor.messages.grouping import Grouping
from convertor.messages.whole_numbers import as_numpy
from datatypes.layout import Indices

from ..plans.parts import Blocks, Bundle, Part
from .fields import Fields
from .graph import Cells

BYTES_FOR_A_ROW = 16  # in the cells, and in the table of a step


class RowCells(Cells):
    """One piece for each peer: a list of rows."""

    def __init__(self, sources: dict[int, Any], targets: dict[int, Any]) -> None:
        self._rows = sources, targets
        self.counts = tuple({peer: [len(its[peer])] for peer in its} for its in self._rows)
        self.nbytes = BYTES_FOR_A_ROW * sum(map(len, [*sources.values(), *targets.values()]))

    def parts(self, side: int, peer: int, blocks: Blocks, sizes: list[int]) -> list[Part | Bundle]:
        region = take(blocks.array(0), self._rows[side][peer])
        return [blocks.use.part(region, blocks.first_base)]


def by_rank(ranks: Any, size: int, name: str, *columns: Indices) -> dict[int, Indices]:
    """For each rank below `size`, a table with its entries of each column, in order."""
    tables = {}
    for rank, chosen in Grouping(ranks, size, name, len(columns[0])).groups:
        tables[rank] = np.empty((len(columns), len(chosen)), np.int64)
        for column, row in zip(columns, tables[rank], strict=True):
            pack(take(column, chosen), row)
    return tables


def has_repeats(groups: list[Any]) -> bool:
    """Whether a row is in some groups more than once. A range has all rows, so it comes alone."""
    lists = [rows.fetch() if hasattr(rows, "fetch") else rows for rows in groups]
    rows = np.concatenate([[], *(each for each in lists if isinstance(each, np.ndarray))])
    return len(np.unique(rows)) < len(rows)


def row_counts(fields: Fields) -> list[int]:
    """The number of rows in each array."""
    for number, array in enumerate(fields.arrays):
        if not array.shape:
            raise ValueError(f"{fields.described(number)} needs 1 or more axes")
    return [array.shape[0] for array in fields.arrays]


def as_mask(given: Any, name: str, fields: Fields) -> np.ndarray[Any, Any] | None:
    """A mask with an entry for each row, or None if something else is given."""
    mask = as_numpy(given, name)
    if mask.dtype != bool or mask.ndim != 1:
        return None
    check_length(len(mask), f"{name} is a mask of", fields)
    return mask


def check_length(length: int, what: str, fields: Fields) -> None:
    for number, count in enumerate(row_counts(fields)):
        if count != length:
            raise ValueError(f"{what} length {length}, for {fields.described(number)}")
