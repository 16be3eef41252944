"""Whether two kinds of item hold the same elements, whatever those are named."""

from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from .coercion import as_datatype
from .constructors import struct
from .datatype import Datatype
from .primitives import DTYPES, PAIRS, PREDEFINED
from .signature import census, fingerprint

Item = Datatype | np.dtype[Any]
Contents = list[tuple[Item, int]]  # a message, as so many packed bytes of each item in turn

BYTES = frozenset({"BYTE", "PACKED", "CHAR", "UINT8_T", "UNSIGNED_CHAR"})


@lru_cache(maxsize=256, typed=True)
def elements_match(first: Item, second: Item) -> bool:
    """Whether the bytes of the one mean the same in the other. Plain bytes match anything.

    `LONG` matches `INT64_T`, and a record of three doubles matches `DOUBLE`.
    """
    return is_bytes(first) or is_bytes(second) or are_alike(first, second)


def is_bytes(item: Item) -> bool:
    if isinstance(item, Datatype):
        return item._elements <= BYTES
    return item.str in ("|u1", "|S1") or (issubclass(item.type, np.void) and item.names is None)


def are_alike(first: Item, second: Item) -> bool:
    """`elements_match`, with no exception for bytes."""
    dtypes = [each for each in (first, second) if isinstance(each, np.dtype)]
    if len({untyped(each) for each in dtypes}) > 1:
        return False
    one, other = as_datatype(first), as_datatype(second)
    kinds = [{_numbers(name)[0] for name in census(each)} for each in (one, other)]
    if kinds[0] != kinds[1] or len(kinds[0]) < 2:
        return kinds[0] == kinds[1]
    # Each repeats one sequence of numbers if, and only if, their order makes no difference.
    one_print, other_print = (each._derived(fingerprint, _numbers) for each in (one, other))
    return one_print.then(other_print) == other_print.then(one_print)


def contents_match(first: Contents, second: Contents) -> bool:
    """`elements_match` for two messages of one size, at each packed byte."""
    if len(first) == len(second) == 1:
        return elements_match(first[0][0], second[0][0])
    ends = [list(accumulate(nbytes for _, nbytes in side)) for side in (first, second)]
    pairs = (
        (first[bisect_left(ends[0], end)][0], second[bisect_left(ends[1], end)][0])
        for end in {*ends[0], *ends[1]} - {0}
    )
    if all(elements_match(*pair) for pair in pairs):
        return True
    # A struct may hold what the parts of a concat do.
    return any(isinstance(item, Datatype) for item, _ in first + second) and are_alike(
        _as_one(first), _as_one(second)
    )


def _as_one(contents: Contents) -> Datatype:
    types = [as_datatype(item) for item, _ in contents]
    counts = [nbytes // each.size for each, (_, nbytes) in zip(types, contents, strict=True)]
    return struct(counts, [0] * len(types), types)


@lru_cache(maxsize=256, typed=True)
def misreads(datatype: Datatype, dtype: np.dtype[Any]) -> bool:
    """Whether arithmetic in a type is wrong for an array. Native integers may hold anything."""
    are_floats = dtype.kind in "fc" or dtype.name == "bfloat16"
    return not dtype.isnative or (are_floats and not are_alike(dtype, datatype))


def is_text_or_time(dtype: np.dtype[Any]) -> bool:
    """Whether it has strings or times. Their datatypes are integers, but they compute otherwise."""
    return any(each.kind in "SUMm" for each in untyped(dtype))


@lru_cache(maxsize=256, typed=True)
def pair_for(item: Item) -> Datatype | None:
    """The predefined pair type of a record of a value and an index, if there is one."""
    record = as_datatype(item)
    pairs = (PREDEFINED[name] for name in PAIRS)
    return next((p for p in pairs if p.size == record.size and are_alike(record, p)), None)


@lru_cache(maxsize=256, typed=True)
def aligned_pair_for(item: Item) -> Datatype | None:
    """`pair_for`, if the record also lies in memory as that type does."""
    pair, record = pair_for(item), as_datatype(item)
    return pair if pair and (pair._placed, pair.extent) == (record._placed, record.extent) else None


def _numbers(name: str) -> list[str]:
    """How a basic type is stored. A complex number is two real ones."""
    stored = np.zeros(0, DTYPES[name]).real.dtype.str
    return [name] if name in ("BYTE", "BFLOAT16_T") else [stored] * (1 + (DTYPES[name].kind == "c"))


@lru_cache(maxsize=256, typed=True)
def untyped(dtype: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """The elements that a datatype says too little of: strings, times and byte-swapped ones."""
    if dtype.base.names is not None:
        return frozenset().union(*[untyped(dtype.base[name]) for name in dtype.base.names])
    return frozenset([] if dtype.base.isnative and dtype.base.kind in "biufc" else [dtype.base])
