"""One side of a collective: mpi4py's forms of message for it, made ready for MPI's own call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor.arrays import Array, as_array
from convertor.messages import as_region, items_of, list_items, region_of
from convertor.standin import StandIn
from datatypes import Datatype, struct
from datatypes.arguments import integers, natural, naturals
from datatypes.coercion import as_datatype
from datatypes.datatype import sole

from .options import Options
from .wire import buffer_of, message_of, unit


class Side(NamedTuple):
    """What MPI is given, and the windows of the stand-in that it may write."""

    message: Any
    standin: StandIn | None = None
    windows: Sequence[tuple[int, int]] = ()

    def ready(self) -> None:
        if self.standin:
            self.standin.ready()

    def deliver(self) -> None:
        if self.standin:
            for start, stop in self.windows:
                self.standin.arrived(start, stop)


def whole(comm: Options, message: Any, use: int, stream: Any, peers: int) -> Side:
    """One message, or an equal block for each of the `peers`."""
    if peers > 1 and isinstance(message, list | tuple):
        buffer, count, displacement, datatype = list_items(message)
        count = None if count is None else natural("count", count) * peers  # it is a block's
        message = [buffer, count, displacement, datatype]
    standin = comm._stand_in(message, use, None, stream)
    datatype, size = unit(standin.element)
    if standin.nbytes // size % peers:
        raise ValueError(f"cannot split {standin.nbytes // size} elements among {peers} ranks")
    given = message_of(standin) if peers == 1 else [buffer_of(standin), datatype]
    return Side(given, standin, [(0, standin.nbytes)])


def vector(comm: Options, message: Any, use: int, stream: Any, peers: int) -> Side:
    """A block of its own length for each peer. Those of a view count in its elements."""
    source, counts, displacements, datatype = _vector_items(message, comm._order)
    source, datatype = items_of(source, datatype, comm._order)
    if counts is None:
        region = region_of(source, datatype, None) if isinstance(source, Array) else source
        each, extra = divmod(region.size // datatype.size, peers)
        counts = [each + (peer < extra) for peer in range(peers)]
    counts = _for_each("counts", counts, peers, [1] * peers)
    if displacements is None:
        displacements = [0, *accumulate(counts[:-1])]
    displacements = _for_each("displacements", displacements, peers, range(peers))

    blocks = sorted((at, at + n) for at, n in zip(displacements, counts, strict=True) if n)
    end = max((stop for _, stop in blocks), default=0)
    if isinstance(source, Array):
        source = region_of(source, datatype, end)
    elif end * datatype.size > source.size:
        raise IndexError(f"the blocks reach to item {end} of {datatype}, outside {source!r}")
    standin = comm._stand_in(source, use, None, stream)

    element, size = unit(standin.element)
    scale = datatype.size // size
    scaled = [[value * scale for value in values] for values in (counts, displacements)]
    windows = [(start * datatype.size, stop * datatype.size) for start, stop in _merged(blocks)]
    return Side([buffer_of(standin), *scaled, element], standin, windows)


def typed(comm: Options, message: Any, use: int, stream: Any, peers: int) -> Side:
    """A datatype of its own for each peer, at a displacement in bytes."""
    buffer, counts, displacements, types = typed_items(message)
    members = tuple(as_datatype(each, "each of the types") for each in types)
    lists = one_for_each_peer(counts, displacements, members, peers)
    joined, packed = _joined(*map(tuple, lists), members)
    array = as_array(b"" if buffer is None else buffer, "a message list's first item")
    standin = comm._stand_in(region_of(array, joined, 1), use, None, stream)
    return Side([buffer_of(standin), *packed], standin, [(0, standin.nbytes)])


def typed_items(message: Any) -> tuple[Any, Any, Any, Any]:
    match message:
        case [buffer, types]:
            return buffer, [1] * len(types), [0] * len(types), types
        case [buffer, (counts, displacements), types] | [buffer, counts, displacements, types]:
            return buffer, counts, displacements, types
    raise ValueError("expected [buffer, types] or [buffer, counts, displacements, types]")


def one_for_each_peer(
    counts: Any, displacements: Any, types: Sequence[Any], peers: int
) -> tuple[list[int], list[int]]:
    """The counts and displacements that go with `types`, checked."""
    lists = naturals("counts", counts).tolist(), integers("displacements", displacements).tolist()
    if {len(types), *map(len, lists)} != {peers}:
        raise ValueError(f"expected {peers} counts, displacements and types, one for each peer")
    return lists


def _vector_items(message: Any, order: str) -> tuple[Any, Any, Any, Any]:
    """The buffer, counts, displacements and type. Only a tuple pairs the middle two."""
    if not isinstance(message, list | tuple):
        return as_region(message, order), None, None, None
    match message:
        case [buffer, MPI.Datatype() | Datatype() | np.dtype() | str() | type() as datatype]:
            return buffer, None, None, datatype
        case [buffer, tuple((counts, displacements))]:
            return buffer, counts, displacements, None
        case [buffer, counts]:
            return buffer, counts, None, None
        case [buffer, tuple((counts, displacements)), datatype]:
            return buffer, counts, displacements, datatype
        case [buffer, counts, datatype]:
            return buffer, counts, None, datatype
        case [buffer, counts, displacements, datatype]:
            return buffer, counts, displacements, datatype
    raise ValueError(f"a message list has 2 to 4 items, got {len(message)}")


def _for_each(name: str, given: Any, peers: int, multiples: Sequence[int]) -> list[int]:
    if np.ndim(given) == 0:
        return [natural(name, given) * multiple for multiple in multiples]
    values: list[int] = naturals(name, given).tolist()
    if len(values) != peers:
        raise ValueError(f"expected {peers} {name}, one for each peer, got {len(values)}")
    return values


def _merged(blocks: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in blocks:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


@lru_cache(maxsize=64)  # a transpose uses the same types on every step
def _joined(
    counts: tuple[int, ...], displacements: tuple[int, ...], members: tuple[Datatype, ...]
) -> tuple[Datatype, tuple[list[int], list[int], list[MPI.Datatype]]]:
    """All peers' blocks as one type; and the counts, displacements and types of them packed."""
    sizes = [count * member.size for count, member in zip(counts, members, strict=True)]
    units = [unit(sole(each._elements)) for each in members]
    lengths = [nbytes // size for nbytes, (_, size) in zip(sizes, units, strict=True)]
    packed = lengths, [0, *accumulate(sizes[:-1])], [datatype for datatype, _ in units]
    return struct(counts, displacements, members), packed
