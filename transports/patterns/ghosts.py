"""Rows that mirror those of other ranks, as in a mesh or a sparse matrix."""

from typing import Any

from convertor import pack, take
from convertor.messages.grouping import as_indices, check_distinct, new_rows

from ..plans.arrays import unnested
from ..plans.planning import Plan
from ..wrapped.communicator import wrap
from .common import check_alike, check_writable, context_of, read_arrays, rows_of
from .migrate import moved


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

    Only the rank that needs a row names it, and once.
    """
    context, arrays = context_of(comm), unnested(arrays)
    with context.raise_on_all_ranks():
        check_writable(read := read_arrays(arrays))
        rows, sources = as_indices(rows, "rows"), as_indices(sources, "sources")
        if len(rows) != len(sources):
            raise ValueError(f"there are {len(rows)} rows, but {len(sources)} sources")
        check_distinct(rows, min(array.shape[0] for array in read), "rows")
    check_alike(context, rows_of(read), "the arrays' rows")
    (wanted,), by_owner, by_reader = moved(comm, context, owners, [sources], "owners")

    sends, receives = [], []
    with context.raise_on_all_ranks():
        for rank, place in by_reader:
            try:
                sends += [(take(a, wanted[place]), rank, tag) for tag, a in enumerate(arrays)]
            except IndexError as error:
                raise IndexError(f"among the sources of rank {rank}, {error}") from None
        for rank, chosen in by_owner:
            pack(take(rows, chosen), ours := new_rows(rows)(len(chosen)))
            receives += [(take(array, ours), rank, tag) for tag, array in enumerate(arrays)]
    plan: Plan = wrap(comm).Exchange_init(sends, receives, arrays=arrays, stream=stream, via=via)
    return plan
