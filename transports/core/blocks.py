"""The v and w forms of a collective's message: a block of its own for each peer."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor import Region
from convertor.messages.parsing import Buffer, as_region, list_items
from datatypes import Datatype, struct
from datatypes.arguments import integers, natural, naturals
from datatypes.coercion import as_datatype
from datatypes.datatype import sole

from .wire import unit_of

Span = tuple[int, int]


class Blocks(NamedTuple):
    """A region, and what MPI is told of its packed bytes."""

    region: Region
    counts: list[int]
    displacements: list[int]
    datatype: MPI.Datatype | list[MPI.Datatype]
    spans: list[Span] | None  # the packed bytes that belong to a block, unless all do


def v_form(message: Any, order: str | None, peers: int) -> Blocks:
    """Blocks of different lengths. Those of a view count in its elements."""
    if not isinstance(message, list | tuple):
        message = as_region(message, order), None
    source, counts, displacements, datatype = list_items(message, tuple)  # a list holds counts
    buffer = Buffer(source, datatype, order)
    if counts is None:
        each, extra = divmod(buffer.capacity(), peers or 1)
        counts = [each + (peer < extra) for peer in range(peers)]
    counts = _for_each("counts", counts, [1] * peers)
    if displacements is None:
        displacements = [0, *accumulate(counts)][:-1]
    displacements = _for_each("displacements", displacements, range(peers))

    blocks = sorted((at, at + n) for at, n in zip(displacements, counts, strict=True) if n)
    end, item = max((stop for _, stop in blocks), default=0), buffer.datatype
    region = buffer.items(end)
    if end * item.size > region.size:
        raise IndexError(f"the blocks reach to item {end} of {item}, outside {region!r}")
    unit = unit_of(region._element)
    counts, displacements = (
        [n * (item.size // unit.size) for n in ns] for ns in (counts, displacements)
    )
    spans = [(start * item.size, stop * item.size) for start, stop in _merged(blocks)]
    return Blocks(region, counts, displacements, unit.datatype, spans)


def w_items(message: Any) -> tuple[Any, Any, Any, Any]:
    """The buffer, counts, displacements and types of a w form."""
    buffer, counts, displacements, types = list_items(message)
    if len(message) == 2 and not counts:
        types = types or []
        return buffer, [1] * len(types), [0] * len(types), types
    if displacements is None or types is None:
        raise ValueError("expected [buffer, types] or [buffer, counts, displacements, types]")
    return buffer, counts, displacements, types


def w_form(message: Any, peers: int) -> Blocks:
    """Blocks of different datatypes, at displacements in bytes."""
    buffer, counts, displacements, types = w_items(message)
    members = tuple(as_datatype(each, "each of the types") for each in types)
    lists = naturals("counts", counts).tolist(), integers("displacements", displacements).tolist()
    if {len(types), *map(len, lists)} != {peers}:
        raise ValueError(f"expected {peers} counts, displacements and types, one for each peer")
    joined, lengths, starts, units = _joined(*map(tuple, lists), members)
    return Blocks(Region(b"" if buffer is None else buffer, joined), lengths, starts, units, None)


def _for_each(name: str, given: Any, multiples: Sequence[int]) -> list[int]:
    if np.ndim(given) == 0:
        return [natural(name, given) * multiple for multiple in multiples]
    values: list[int] = naturals(name, given).tolist()
    if len(values) != len(multiples):
        raise ValueError(f"expected {len(multiples)} {name}, one for each peer, got {len(values)}")
    return values


def _merged(blocks: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, stop in blocks:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


@lru_cache(maxsize=64)  # a transpose uses the same types on every step
def _joined(
    counts: tuple[int, ...], displacements: tuple[int, ...], members: tuple[Datatype, ...]
) -> tuple[Datatype, list[int], list[int], list[MPI.Datatype]]:
    """All peers' blocks as one type; and the counts, displacements and types of them packed."""
    sizes = [count * member.size for count, member in zip(counts, members, strict=True)]
    units = [unit_of(sole(each._elements)) for each in members]
    lengths = [nbytes // unit.size for nbytes, unit in zip(sizes, units, strict=True)]
    starts, types = [0, *accumulate(sizes)][:-1], [unit.datatype for unit in units]
    return struct(counts, displacements, members), lengths, starts, types
