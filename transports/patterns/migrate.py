"""Rows that move to other ranks, as particles do."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from convertor import concat, copy, pack, take
from convertor.memory.array import Array
from convertor.messages.allocating import new_array
from convertor.messages.arrays import as_array
from convertor.messages.grouping import grouped

from ..core.waits import Waitall
from ..node.context import MIGRATION_TAG, Context
from ..wrapped.communicator import Communicator, wrap
from .asking import asker_of
from .forms import read_arrays


def migrate(comm: Any, destinations: Any, *arrays: Any) -> tuple[Any, ...]:
    """New arrays of the rows that come to this rank, in order of source rank and then of row.

    Row k of every array goes to rank `destinations[k]`. The call is collective.
    """
    # One `Alltoall` tells each rank how many rows come, whether their arrays lie in one memory, and
    # a digest of their dtypes. Only if those differ do the ranks go on to find out why.
    context = asker_of(comm).context
    told, heard = np.zeros((2, context.size, 3), np.int64)
    failure, groups, together = None, [], False
    try:
        _, arrays = read_arrays(arrays)
        read = [_with_rows(array, f"arrays[{number}]") for number, array in enumerate(arrays)]
        groups = grouped(destinations, context.size, "destinations", [a.shape[0] for a in read])
        digest = _digest(tuple([(array.dtype, array.shape[1:]) for array in read]))
        together = len({array.pointer.device for array in read}) == 1
        for array in arrays:
            if not isinstance(array, np.ndarray):
                new_array(array, (0,))  # which refuses an unknown library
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
        _check_alike(context, read)

    arrivals, end = [], 0
    for rank, count in enumerate(counts):
        if count:
            arrivals.append((rank, slice(end, end := end + count)))
    results = tuple(
        [new_array(a, (end, *like.shape[1:])) for a, like in zip(arrays, read, strict=True)]
    )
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
    return results


def _with_rows(given: Any, name: str) -> Array:
    array = as_array(given, name)
    if not array.shape:
        raise ValueError(f"{name} needs 1 or more axes, got shape ()")
    return array


def _check_alike(context: Context, arrays: list[Array]) -> None:
    """Raise on all ranks unless their rows have the same dtypes and shapes."""
    text = ", ".join([f"{array.dtype} of shape {array.shape[1:]}" for array in arrays])
    first = context.comm.bcast(text)
    with context.raise_on_all_ranks():
        if text != first:
            raise ValueError(f"the arrays' rows are {text}, but on rank 0 they are {first}")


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
