"""A datatype's signature: the basic types of its elements in order, wherever they stand."""

import hashlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import NamedTuple, SupportsIndex

from .arguments import natural
from .coercion import DatatypeLike, as_datatype
from .datatype import Datatype
from .primitives import PAIRS

Size = Callable[[Datatype], int]  # the packed bytes of one item, in some representation

native_size: Size = attrgetter("size")

# Signatures may have 2**63 elements, so they compare as polynomials at one point of this field.
# Two that differ agree there with a chance below 2**-190.
PRIME = 2**255 - 19
POINT = int.from_bytes(hashlib.sha256(b"signature").digest()) % PRIME


def get_count(datatype: DatatypeLike, nbytes: SupportsIndex) -> int | None:
    """The items in `nbytes` packed bytes; or, like MPI's UNDEFINED, None if those end in one."""
    size, nbytes = as_datatype(datatype, "datatype").size, natural("nbytes", nbytes)
    count, rest = divmod(nbytes, size) if size else (0, nbytes)
    return None if rest else count


def get_elements(datatype: DatatypeLike, nbytes: SupportsIndex) -> int | None:
    """The basic elements in the first `nbytes` packed bytes, or None if those end in one."""
    datatype, nbytes = as_datatype(datatype, "datatype"), natural("nbytes", nbytes)
    if not datatype.size:
        return get_count(datatype, nbytes)
    cut = cut_at(datatype, nbytes, native_size)
    return None if cut.rest else cut.before.total()


def signatures_match(first: DatatypeLike, second: DatatypeLike) -> bool:
    """Whether an item of each has the same basic types in the same order."""
    first, second = as_datatype(first, "first"), as_datatype(second, "second")
    return first._derived(fingerprint, _itself) == second._derived(fingerprint, _itself)


def members(datatype: Datatype) -> list[tuple[int, Datatype]]:
    """The blocks that hold an item's data, as counts of other types. A basic type has none."""
    if record := as_record(datatype):
        blocks = [(int(n), member) for n, member in zip(record[0], record[2], strict=True)]
    else:
        blocks = [(datatype.size // base.size, base) for base in datatype._bases() if base.size]
    # Bounds are no part of a signature, and skipping them halves the depth of every walk.
    return [(count, _unresized(member)) for count, member in blocks if count and member.size]


def _unresized(datatype: Datatype) -> Datatype:
    while datatype._name == "resized":
        datatype = datatype._arguments[-1]
    return datatype


def as_record(datatype: Datatype) -> tuple[list[int], list[int], list[Datatype]] | None:
    """The arguments of `struct`, for a struct or a pair type."""
    return datatype._arguments if datatype._name == "struct" else PAIRS.get(datatype._name)


def census(datatype: Datatype) -> Counter[str]:
    """How many elements of each basic type an item has. Do not change it."""
    return datatype._derived(_census)


class Cut(NamedTuple):
    """A position in the packed bytes of consecutive items."""

    before: Counter[str]  # the elements that end at or before it
    rest: int  # how far it lies within the next element
    element: str  # the type of that element, where `rest` is not 0


def cut_at(datatype: Datatype, position: int, size: Size) -> Cut:
    before: Counter[str] = Counter()
    while True:
        whole, position = divmod(position, size(datatype))
        _add(before, whole, datatype)
        if not (position and (blocks := datatype._derived(_blocks, size))):
            return Cut(before, position, datatype._name)
        start, earlier, datatype = blocks[bisect_right(blocks, position, key=itemgetter(0)) - 1]
        before.update(earlier)
        position -= start


def _blocks(datatype: Datatype, size: Size) -> list[tuple[int, Counter[str], Datatype]]:
    """For each of its `members`: the packed bytes and the elements before it, and its type."""
    blocks, start, before = [], 0, Counter[str]()
    for count, member in members(datatype):
        blocks.append((start, before.copy(), member))
        start += count * size(member)
        _add(before, count, member)
    return blocks


def _census(datatype: Datatype) -> Counter[str]:
    blocks = members(datatype)
    counts = Counter([datatype._name] if datatype.size and not blocks else [])
    for count, member in blocks:
        _add(counts, count, member)
    return counts


def _add(counts: Counter[str], items: int, datatype: Datatype) -> None:
    for element, count in census(datatype).items():
        counts[element] += items * count


class _Print(NamedTuple):
    value: int = 0  # of the polynomial whose coefficients are the elements
    power: int = 1  # POINT to their number

    def then(self, other: "_Print") -> "_Print":
        value = self.value + self.power * other.value
        return _Print(value % PRIME, self.power * other.power % PRIME)


def fingerprint(datatype: Datatype, kinds: Callable[[str], list[str]]) -> _Print:
    """A value for the signature, in which each basic type counts as the `kinds` of its name."""
    blocks, whole = members(datatype), _Print()
    if datatype.size and not blocks:
        for kind in kinds(datatype._name):
            whole = whole.then(_Print(int.from_bytes(kind.encode()), POINT))
    for count, member in blocks:
        doubled = member._derived(fingerprint, kinds)
        while count:
            whole = whole.then(doubled) if count & 1 else whole
            doubled, count = doubled.then(doubled), count >> 1
    return whole


def _itself(name: str) -> list[str]:
    return [name]
