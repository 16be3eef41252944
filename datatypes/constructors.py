"""MPI's constructors for lists of blocks. Each checks its bounds before it builds its layout."""

from collections.abc import Iterable
from typing import SupportsIndex

import numpy as np

from . import folding
from .arguments import Integers, fitting, integer, integers, listed, natural, naturals, same_length
from .bounds import Bounds, Member, enclosing
from .coercion import DatatypeLike, as_datatype
from .datatype import Datatype, block, place
from .layout import Indices


def contiguous(count: SupportsIndex, base: DatatypeLike) -> Datatype:
    """`count` consecutive items."""
    count, base = natural("count", count), as_datatype(base)
    bounds = enclosing([block(base, count)])
    return Datatype("contiguous", (count, base), bounds, place(base, count))


def vector(
    count: SupportsIndex, blocklength: SupportsIndex, stride: SupportsIndex, base: DatatypeLike
) -> Datatype:
    """`count` blocks of `blocklength` items, `stride` items apart."""
    base = as_datatype(base)
    return _vector("vector", count, blocklength, stride, base, unit=base.extent)


def hvector(
    count: SupportsIndex, blocklength: SupportsIndex, stride: SupportsIndex, base: DatatypeLike
) -> Datatype:
    """`count` blocks of `blocklength` items, `stride` bytes apart."""
    return _vector("hvector", count, blocklength, stride, as_datatype(base), unit=1)


def indexed(blocklengths: Integers, displacements: Integers, base: DatatypeLike) -> Datatype:
    """Blocks of different lengths, at displacements counted in items."""
    base = as_datatype(base)
    return _indexed("indexed", blocklengths, displacements, base, unit=base.extent)


def hindexed(blocklengths: Integers, displacements: Integers, base: DatatypeLike) -> Datatype:
    """Blocks of different lengths, at displacements counted in bytes."""
    return _indexed("hindexed", blocklengths, displacements, as_datatype(base), unit=1)


def indexed_block(
    blocklength: SupportsIndex, displacements: Integers, base: DatatypeLike
) -> Datatype:
    """Blocks of one length, at displacements counted in items."""
    base = as_datatype(base)
    return _indexed_block("indexed_block", blocklength, displacements, base, unit=base.extent)


def hindexed_block(
    blocklength: SupportsIndex, displacements: Integers, base: DatatypeLike
) -> Datatype:
    """Blocks of one length, at displacements counted in bytes."""
    return _indexed_block("hindexed_block", blocklength, displacements, as_datatype(base), unit=1)


def struct(
    blocklengths: Integers, displacements: Integers, types: Iterable[DatatypeLike]
) -> Datatype:
    """Blocks of different types, at displacements counted in bytes."""
    types = listed("types", types, "datatypes")
    lengths = naturals("blocklengths", blocklengths)
    offsets = integers("displacements", displacements)
    bases = tuple(as_datatype(base, f"types[{i}]") for i, base in enumerate(types))
    same_length(blocklengths=lengths, displacements=offsets, types=bases)

    members = list(zip(lengths.tolist(), offsets.tolist(), bases, strict=True))
    bounds = enclosing(block(base, length).shifted(at) for length, at, base in members)
    placed = folding.sequence(
        base._placed.repeated(length, base.extent).shifted(at) for length, at, base in members
    )
    return Datatype("struct", (lengths, offsets, bases), bounds, placed)


def resized(lb: SupportsIndex, extent: SupportsIndex, base: DatatypeLike) -> Datatype:
    """The same data with other bounds, so that items stand `extent` bytes apart."""
    lb, extent, base = integer("lb", lb), integer("extent", extent), as_datatype(base)
    return Datatype("resized", (lb, extent, base), base._bounds.resized(lb, extent), base._placed)


def _vector(
    name: str,
    count: SupportsIndex,
    blocklength: SupportsIndex,
    stride: SupportsIndex,
    base: Datatype,
    unit: int,
) -> Datatype:
    count, blocklength = natural("count", count), natural("blocklength", blocklength)
    stride = integer("stride", stride)
    bounds = enclosing([block(base, blocklength).repeated(count, stride * unit)])
    placed = place(base, blocklength).repeated(count, stride * unit)
    return Datatype(name, (count, blocklength, stride, base), bounds, placed)


def _indexed_block(
    name: str, blocklength: SupportsIndex, displacements: Integers, base: Datatype, unit: int
) -> Datatype:
    length, displacements = (
        natural("blocklength", blocklength),
        integers("displacements", displacements),
    )
    arguments = (length, displacements, base)
    if length == 0 or len(displacements) == 0:
        return Datatype(name, arguments, Bounds(), folding.NOWHERE)

    offsets = _in_bytes(displacements, unit)
    one = block(base, length)
    lowest, highest = one.lowest + int(offsets.min()), one.highest + int(offsets.max())
    bounds = enclosing([Member(one.bounds, length * len(offsets), lowest, highest)])
    first, child = place(base, length)
    return Datatype(name, arguments, bounds, folding.table(offsets, child).shifted(first))


def _indexed(
    name: str, blocklengths: Integers, displacements: Integers, base: Datatype, unit: int
) -> Datatype:
    lengths = naturals("blocklengths", blocklengths)
    displacements = integers("displacements", displacements)
    same_length(blocklengths=lengths, displacements=displacements)
    arguments = (lengths, displacements, base)
    if not lengths.all():
        filled = np.flatnonzero(lengths > 0)
        lengths, displacements = lengths[filled], displacements[filled]
    if len(lengths) == 0:
        return Datatype(name, arguments, Bounds(), folding.NOWHERE)

    offsets = _in_bytes(displacements, unit)
    lasts = _last_items(offsets, lengths, base.extent)
    lowest, highest = (offsets, lasts) if base.extent >= 0 else (lasts, offsets)
    wraps = int(lengths.max()) * len(lengths) >= 2**63
    items = sum(lengths.tolist()) if wraps else int(lengths.sum())
    bounds = enclosing([Member(base._bounds, items, int(lowest.min()), int(highest.max()))])
    first, child = base._placed
    placed = folding.ragged(offsets, lengths, base.extent, child).shifted(first)
    return Datatype(name, arguments, bounds, placed)


def _in_bytes(displacements: Indices, unit: int) -> Indices:
    """`displacements * unit`, where NumPy would wrap without a word."""
    if unit == 1:
        return displacements
    for extreme in displacements.min(), displacements.max():
        fitting("a displacement in bytes", int(extreme) * unit)
    return displacements * unit


def _last_items(offsets: Indices, lengths: Indices, extent: int) -> Indices:
    """Where each block's last item stands, where NumPy would wrap without a word."""
    fitting("a block's span", (int(lengths.max()) - 1) * extent)
    lasts = lengths - 1
    lasts *= extent  # in place, since a fresh table costs more in page faults than in arithmetic
    lasts += offsets
    for i in np.flatnonzero(lasts < offsets if extent >= 0 else lasts > offsets)[:1]:
        fitting("a block's last offset", int(offsets[i]) + (int(lengths[i]) - 1) * extent)
    return lasts
