"""A datatype's elements of one predefined type, which a layout alone no longer tells apart."""

from functools import cache
from itertools import accumulate

from . import _rebuild
from .constructors import contiguous, resized, struct
from .datatype import Datatype
from .primitives import BYTE


def strand(datatype: Datatype, element: str) -> tuple[Datatype, Datatype]:
    """Those elements as a type with the same bounds, and as a type over the item's packed bytes."""
    nothing = contiguous(0, BYTE)

    @cache  # a member may recur at every level
    def split(whole: Datatype) -> tuple[Datatype, Datatype]:
        if whole._elements == {element}:
            return whole, contiguous(whole.size, BYTE)
        if element not in whole._elements or whole.size == 0:
            laid_out = packed = nothing
        elif whole._name == "struct":
            lengths, displacements, members = whole._arguments
            insides, packs = zip(*map(split, members), strict=True)
            sizes = [int(n) * member.size for n, member in zip(lengths, members, strict=True)]
            laid_out = struct(lengths, displacements, insides)
            packed = struct(lengths, [0, *accumulate(sizes[:-1])], packs)
        else:
            (base,) = (each for each in whole._arguments if isinstance(each, Datatype))
            inside, pack = split(base)
            arguments = (inside if each is base else each for each in whole._arguments)
            laid_out = _rebuild(whole._name, *arguments)
            packed = contiguous(whole.size // base.size, pack)
        return resized(whole.lb, whole.extent, laid_out), resized(0, whole.size, packed)

    return split(datatype)
