"""Rows that move to other ranks, as particles do."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from convertor import concat, copy, pack, take
from convertor.messages.grouping import Group, grouped, new_rows

from ..core.waits import Waitall
from ..node.context import MIGRATION_TAG, Context
from ..plans.arrays import unnested
from ..wrapped.communicator import Communicator, wrap
from .common import check_alike, context_of, read_arrays, rows_of


def migrate(comm: Any, destinations: Any, *arrays: Any) -> tuple[Any, ...]:
    """New arrays of the rows that come to this rank, in order of source rank and then of row.

    Row k of every array goes to rank `destinations[k]`. The call is collective.
    """
    return moved(comm, context_of(comm), destinations, unnested(arrays), "destinations")[0]


def moved(
    comm: Any, context: Context, ranks: Any, arrays: Sequence[Any], name: str
) -> tuple[tuple[Any, ...], list[Group], list[tuple[int, slice]]]:
    """`migrate`; and by rank, the rows that have left and those that have come.

    One `Alltoall` tells each rank how many rows come, whether their arrays lie in one memory, and
    a digest of their dtypes. Only if those differ do the ranks go on to find out why.
    """
    told, heard = np.zeros((2, context.size, 3), np.int64)
    failure, groups, together = None, [], False
    try:
        read = read_arrays(arrays)
        groups = grouped(ranks, context.size, name, [array.shape[0] for array in read])
        digest = _digest(tuple([(array.dtype, array.shape[1:]) for array in read]))
        together = len({array.pointer.device for array in read}) == 1
        makers = [new_rows(array) for array in arrays]
        told[:, 1:] = digest, together
        for rank, rows in groups:
            told[rank, 0] = len(rows)
    except Exception as error:
        failure = error
    context.comm.Alltoall(told, heard)
    counts, digests, joins = heard.T.tolist()
    if failure or digests.count(digest) < context.size:
        with context.raise_on_all_ranks():
            if failure:
                raise failure
        check_alike(context, rows_of(read), "the arrays' rows")

    arrivals, end = [], 0
    for rank, count in enumerate(counts):
        if count:
            arrivals.append((rank, slice(end, end := end + count)))
    results = tuple([make(end) for make in makers])
    wrapped, requests, staying = _wrapped(comm, context), [], None

    def messages(parts: list[Any], rank: int) -> list[Any]:
        return [concat(*parts)] if together and joins[rank] else [concat(each) for each in parts]

    for rank, place in arrivals:
        if rank == context.rank:
            staying = place
            continue
        for message in messages([result[place] for result in results], rank):
            requests.append(wrapped.Irecv(message, rank, MIGRATION_TAG))
    for rank, rows in groups:
        if rank == context.rank:
            own = rows
            continue
        for message in messages([take(array, rows) for array in arrays], rank):
            requests.append(wrapped.Isend(message, rank, MIGRATION_TAG))
    for array, result, like in zip(arrays, results, read, strict=True) if staying else ():
        if like.dtype.names:  # which may have padding
            copy(result[staying], take(array, own))
        else:
            pack(take(array, own), result[staying])
    Waitall(requests)
    return results, groups, arrivals


def _wrapped(comm: Any, context: Context) -> Any:
    gpu_aware = comm._options.gpu_aware if isinstance(comm, Communicator) else None
    if any(peer.ipc_has_failed for peer in context.node.peers.values()):
        gpu_aware = False
    if gpu_aware not in context.wrapped:
        context.wrapped[gpu_aware] = wrap(context.comm, gpu_aware=gpu_aware, order="C")
    return context.wrapped[gpu_aware]


@lru_cache(maxsize=64)
def _digest(rows: tuple[tuple[np.dtype[Any], tuple[int, ...]], ...]) -> int:
    """Positive, and the same in every process."""
    text = " ".join([f"{dtype} {shape}" for dtype, shape in rows])
    return 1 + int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
