"""Whether two kinds of item hold the same elements, whatever those are named."""

from functools import lru_cache
from typing import Any

import numpy as np

from .coercion import as_datatype
from .datatype import Datatype
from .primitives import DTYPES, PAIRS, PREDEFINED
from .signature import census, fingerprint

Item = Datatype | np.dtype[Any]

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
    if len({_untyped(each) for each in dtypes}) > 1:
        return False
    return as_datatype(first)._derived(_numbers) == as_datatype(second)._derived(_numbers)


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


def _numbers(datatype: Datatype) -> object:
    """Its one kind of number; or else the sequence of them in an item."""
    kinds = set(map(_number, census(datatype)))
    return kinds if len(kinds) < 2 else fingerprint(datatype, _number)


def _number(name: str) -> str:
    """How a basic type is stored. A complex number is two real ones."""
    stored = np.zeros(0, DTYPES[name]).real.dtype.str
    return name if name in ("BYTE", "BFLOAT16_T") else stored


@lru_cache(maxsize=256, typed=True)
def _untyped(dtype: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """The elements that a datatype says too little of: strings, times and byte-swapped ones."""
    if dtype.base.names is not None:
        return frozenset().union(*[_untyped(dtype.base[name]) for name in dtype.base.names])
    return frozenset([] if dtype.base.isnative and dtype.base.kind in "biufc" else [dtype.base])
