"""A datatype's elements of some basic types, which a layout alone no longer tells apart."""

from collections.abc import Set
from itertools import accumulate

from .constructors import contiguous, struct
from .datatype import Datatype, members_first
from .primitives import BYTE
from .serial import CONSTRUCTORS
from .signature import Size, as_record, census, native_size

NOTHING = contiguous(0, BYTE)


def only(
    datatype: Datatype, elements: Set[str], size: Size = native_size
) -> tuple[Datatype, Datatype]:
    """Only those elements: as a type with the same bounds, and over the item's packed bytes."""
    done: dict[int, tuple[Datatype, Datatype]] = {}

    def split(whole: Datatype) -> tuple[Datatype, Datatype]:
        if elements.isdisjoint(census(whole)):
            return NOTHING, NOTHING
        if census(whole).keys() <= elements:
            return whole, contiguous(size(whole), BYTE)
        if record := as_record(whole):
            lengths, displacements, types = record
            insides, packs = zip(*map(bounded, types), strict=True)
            sizes = [int(n) * size(member) for n, member in zip(lengths, types, strict=True)]
            starts = [0, *accumulate(sizes[:-1])]
            return struct(lengths, displacements, insides), struct(lengths, starts, packs)
        (base,) = whole._bases()
        inside, pack = bounded(base)
        arguments = (inside if each is base else each for each in whole._arguments)
        return CONSTRUCTORS[whole._name](*arguments), contiguous(whole.size // base.size, pack)

    def bounded(whole: Datatype) -> tuple[Datatype, Datatype]:
        if id(whole) not in done:
            laid_out, packed = split(whole)
            done[id(whole)] = _bare(whole.lb, whole.extent, laid_out), _bare(0, size(whole), packed)
        return done[id(whole)]

    return [bounded(each) for each in members_first(datatype)][-1]


def _bare(lb: int, extent: int, base: Datatype) -> Datatype:
    """As `resized`, but without a description, which would make it deeper than its whole."""
    return Datatype("elements", (), base._bounds.resized(lb, extent), base._placed)
