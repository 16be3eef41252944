"""Checks that turn what users type into exact integers, or say what is wrong with it."""

import operator
import reprlib
import sys
from collections.abc import Iterable, Mapping, Set, Sized
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from .layout import Indices

Integers = Iterable[SupportsIndex]
Item = TypeVar("Item")

LIMIT = 2**63


def fitting(name: str, value: int) -> int:
    if not -LIMIT <= value < LIMIT:
        shown = value if value.bit_length() < 256 else f"a number of {value.bit_length()} bits"
        raise OverflowError(
            f"{name} is {shown}, which does not fit in 64 bits; use smaller numbers"
        )
    return value


def integer(name: str, value: SupportsIndex) -> int:
    try:
        if not isinstance(value, np.bool_):  # which older NumPy lets pass, so a mask would
            return fitting(name, operator.index(value))
    except TypeError:
        pass
    raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")


def natural(name: str, value: SupportsIndex) -> int:
    number = integer(name, value)
    if number < 0:
        raise ValueError(f"{name} must not be negative, got {number}")
    return number


def positive(name: str, value: SupportsIndex) -> int:
    number = integer(name, value)
    if number < 1:
        raise ValueError(f"{name} must be positive, got {number}")
    return number


def listed(name: str, values: Iterable[Item], of: str) -> list[Item]:
    """Order matters in every list here, so a set is none."""
    if isinstance(values, str | Set | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of {of}, got {reprlib.repr(values)}")
    return list(values)


def integers(name: str, values: Integers) -> Indices:
    """A private, read-only copy of `values`."""
    items: Any = values if isinstance(values, np.ndarray) else listed(name, values, "integers")
    try:
        table = np.array(items)
    except ValueError:  # nested lists of different lengths
        table = np.array(items, object)
    if table.ndim != 1:
        raise ValueError(f"{name} must have one dimension, got shape {table.shape}")
    if table.dtype.kind not in "iu" or (table.dtype == np.uint64 and (table >= LIMIT).any()):
        table = np.array([integer(f"{name}[{i}]", item) for i, item in enumerate(items)], np.int64)
    table = table.astype(np.int64, copy=False)
    table.flags.writeable = False
    return table


def naturals(name: str, values: Integers) -> Indices:
    table = integers(name, values)
    if table.size and table.min() < 0:
        where = table.argmin()
        raise ValueError(f"{name}[{where}] must not be negative, got {table[where]}")
    return table


def same_length(**sequences: Sized) -> None:
    if len({len(sequence) for sequence in sequences.values()}) > 1:
        lengths = ", ".join(f"{len(sequence)} {name}" for name, sequence in sequences.items())
        raise ValueError(f"lengths must be equal, got {lengths}")


def choice(name: str, value: object, options: Mapping[str, str | None]) -> str:
    """The option that `value` names, in any case or as the mpi4py constant it maps to."""
    mpi = sys.modules.get("mpi4py.MPI")
    for option, constant in options.items():
        if isinstance(value, str):
            if value.lower() == option.lower():
                return option
        elif isinstance(value, int | np.integer) and value == getattr(mpi, constant or "", None):
            return option
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
