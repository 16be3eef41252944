"""The geometry of ghost rows that are known by their global numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.messages.whole_numbers import as_numpy, whole_numbers
from datatypes.arguments import listed
from datatypes.layout import Indices

from ..node.context import Context
from ..plans.reading import Reading
from .directory import find_owners, keepers_of
from .fields import Fields
from .forms import read_arrays
from .graph import Cells, Geometry
from .rows import RowCells, as_mask, by_rank, check_length

# The lines of a table of links, which has a column for each ghost.
READER, ROW, OWNER, SOURCE = range(4)


class Numbered(Geometry):
    """Each rank writes the number of each row to the rank that keeps it in the directory.

    That rank finds the row's owner, and tells both ends in one more round.
    """

    name = "ghosts with ids"

    def __init__(
        self,
        context: Context,
        arrays: tuple[Any, ...],
        reading: Reading | None,
        ids: Any,
        owned: Any,
        others: tuple[Any, ...],
    ) -> None:
        if any(each is not None for each in others):
            raise TypeError("ghosts takes either ids, or rows, owners and sources")
        self._context = context
        self.fields = fields = Fields(*read_arrays(arrays), reading)
        self.axes = [(0,)] * len(fields.arrays)
        self._is_declared = owned is not None  # which rows are owned
        self.alike = {"owned is": "given" if self._is_declared else "not given"}
        ids, self._dtype = _read_ids(ids)
        check_length(len(ids), "ids has", fields)
        rows = np.arange(len(ids))
        if self._is_declared:  # a ghost's row travels as its complement, which is negative
            np.invert(rows, out=rows, where=~_read_owned(owned, len(ids), fields))
        self.letters = by_rank(keepers_of(ids, context.size), context.size, "ids", ids, rows)

    def cells(self, told: list[Any], letters: dict[int, Any]) -> list[Cells]:
        rank, size = self._context.rank, self._context.size
        with self._context.exchanging() as answering:
            links = self._links(letters)
            outside = links.compress(links[READER] != links[OWNER], axis=1)
            ends = np.concatenate([links[READER], outside[OWNER]])
            answering.letters = by_rank(ends, size, "ranks", *np.hstack([links, outside]))
        links = np.hstack([np.empty((4, 0), np.int64), *answering.letters.values()])
        links = links.take(np.argsort(links[ROW]), axis=1)  # the same on both ends
        sent, received = (links.compress(links[end] == rank, axis=1) for end in (OWNER, READER))
        sides = (sent[READER], sent[SOURCE]), (received[OWNER], received[ROW])
        tables = (by_rank(peers, size, "ranks", rows) for peers, rows in sides)
        cells = RowCells(*({peer: rows for peer, (rows,) in each.items()} for each in tables))
        return [cells] * len(self.axes)

    def _links(self, letters: dict[int, Indices]) -> Indices:
        """Those of the ghosts whose numbers this rank keeps."""
        writers = sorted(letters)
        ids, rows = np.hstack([np.empty((2, 0), np.int64), *(letters[each] for each in writers)])
        ends = np.cumsum([letters[each].shape[1] for each in writers], dtype=np.int64)

        def rank_of(entries: Any) -> Any:
            return np.array(writers, np.int64)[np.searchsorted(ends, entries, "right")]

        ghosts, owners = find_owners(ids, rows)
        for rival in np.flatnonzero(rows[ghosts] >= 0) if self._is_declared else ():
            one, other = owners[rival], ghosts[rival]
            raise ValueError(
                f"the id {ids[one].view(self._dtype)} is owned by row {rows[one]} of rank "
                f"{rank_of(one)}, and by row {rows[other]} of rank {rank_of(other)}"
            )
        for ghost in ghosts[owners < 0]:
            raise ValueError(
                f"no rank owns the id {ids[ghost].view(self._dtype)}, which row {~rows[ghost]} "
                f"of rank {rank_of(ghost)} has"
            )
        their_rows = ~rows[ghosts] if self._is_declared else rows[ghosts]
        return np.array([rank_of(ghosts), their_rows, rank_of(owners), rows[owners]])


def _read_ids(given: Any) -> tuple[Indices, type]:
    """Their bits as int64, and the type that the program knows them by."""
    given = given if hasattr(given, "shape") else listed("ids", given, "integers")
    ids = as_numpy(given, "ids")
    if ids.ndim != 1:
        raise ValueError(f"ids must have one axis, got shape {ids.shape}")
    if ids.dtype.kind == "u":
        return ids.astype(np.uint64).view(np.int64), np.uint64
    if ids.dtype.kind == "f" and isinstance(given, list | tuple):  # NumPy has rounded large ones
        return np.array([_bits(each) for each in given], np.int64), np.int64
    return whole_numbers(ids, "ids"), np.int64


def _bits(number: Any) -> int:
    is_unsigned = isinstance(number, int | np.uint64) and 2**63 <= number < 2**64
    return int(number) - 2**64 if is_unsigned else int(whole_numbers(number, "ids"))


def _read_owned(given: Any, count: int, fields: Fields) -> np.ndarray[Any, Any]:
    """The mask of the owned rows, among so many."""
    if (mask := as_mask(given, "owned", fields)) is not None:
        return mask
    leading = whole_numbers(-1 if isinstance(given, bool | np.bool_) else given, "owned")
    if leading.ndim or not 0 <= leading <= count:
        raise ValueError(f"owned must be a mask, or a number of rows from 0 to {count}")
    return np.arange(count) < leading
