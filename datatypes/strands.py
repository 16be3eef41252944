"""A datatype's elements of some basic types, which a layout alone no longer tells apart."""

from collections.abc import Set
from functools import cache
from itertools import accumulate

from . import _rebuild
from .constructors import contiguous, resized, struct
from .datatype import Datatype
from .primitives import BYTE
from .signature import Size, as_record, census, members, native_size


def strand(
    datatype: Datatype, elements: Set[str], size: Size = native_size
) -> tuple[Datatype, Datatype]:
    """Those elements as a type with the same bounds, and as a type over the item's packed bytes."""
    nothing = contiguous(0, BYTE)

    @cache  # a member may recur at every level
    def split(whole: Datatype) -> tuple[Datatype, Datatype]:
        if elements.isdisjoint(census(whole)):
            laid_out = packed = nothing
        elif census(whole).keys() <= elements:
            return whole, contiguous(size(whole), BYTE)
        elif record := as_record(whole):
            lengths, displacements, types = record
            insides, packs = zip(*map(split, types), strict=True)
            sizes = [int(n) * size(member) for n, member in zip(lengths, types, strict=True)]
            laid_out = struct(lengths, displacements, insides)
            packed = struct(lengths, [0, *accumulate(sizes[:-1])], packs)
        else:
            ((count, base),) = members(whole)
            inside, pack = split(base)
            arguments = (inside if each is base else each for each in whole._arguments)
            laid_out, packed = _rebuild(whole._name, *arguments), contiguous(count, pack)
        return resized(whole.lb, whole.extent, laid_out), resized(0, size(whole), packed)

    return split(datatype)
