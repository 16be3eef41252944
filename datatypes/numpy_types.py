"""NumPy dtypes as datatypes."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import primitives as p
from .coercion import as_dtype, converters
from .constructors import contiguous, resized, struct
from .datatype import Datatype, too_deep

# By the dtype's name, which for integers states the width, where C's `long` does not.
SCALARS = {
    "bool": p.C_BOOL,
    "int8": p.INT8_T,
    "int16": p.INT16_T,
    "int32": p.INT32_T,
    "int64": p.INT64_T,
    "uint8": p.UINT8_T,
    "uint16": p.UINT16_T,
    "uint32": p.UINT32_T,
    "uint64": p.UINT64_T,
    np.dtype(np.longdouble).name: p.LONG_DOUBLE,
    np.dtype(np.clongdouble).name: p.C_LONG_DOUBLE_COMPLEX,
    "bfloat16": p.BFLOAT16_T,
    "float16": p.FLOAT16_T,
    "float32": p.FLOAT,
    "float64": p.DOUBLE,
    "complex64": p.C_FLOAT_COMPLEX,
    "complex128": p.C_DOUBLE_COMPLEX,
}

# By the dtype's kind: times, and the characters of strings.
UNITS = {"M": p.INT64_T, "m": p.INT64_T, "S": p.CHAR, "U": p.WCHAR}

# Dtypes and their datatypes, by the dtype's identity. NumPy's hash of a record walks every path
# through it, and a member that recurs at each level makes those exponentially many.
Known = dict[int, tuple[np.dtype[Any], Datatype]]
KNOWN_DTYPES = 1024
_known: Known = {}


@cache
def bfloat16() -> np.dtype[Any]:
    import ml_dtypes  # which takes long

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def from_numpy(dtype: DTypeLike) -> Datatype:
    """The datatype of one array element, with the dtype's itemsize as its extent.

    A record's fields travel in the order of their names, and its padding does not travel.
    Elements that MPI has no type for, byte-swapped ones among them, travel as plain bytes.
    """
    if found := _known.get(id(dtype)):
        return found[1]
    if len(_known) > KNOWN_DTYPES:
        _known.clear()
    try:
        return converted(as_dtype(dtype), from_scalar, _known)
    except RecursionError:
        raise too_deep("a dtype with more levels") from None


converters["numpy"] = from_numpy


def interface_dtype(interface: dict[str, Any]) -> np.dtype[Any]:
    """The dtype in a `__cuda_array_interface__`."""
    # NumPy knows how `typestr` and `descr` combine, but would read unnamed padding as fields.
    descr = interface.get("descr") or []
    records = any(field[0] for field in descr)
    return np.lib.format.descr_to_dtype(descr) if records else np.dtype(interface["typestr"])


def converted(
    dtype: np.dtype[Any], scalar: Callable[[np.dtype[Any]], Datatype], known: Known
) -> Datatype:
    """A dtype's subarrays and records, over what `scalar` makes of all else."""
    if found := known.get(id(dtype)):
        return found[1]
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds Python objects, not bytes; send them with pickle")
    if dtype.subdtype:
        datatype = contiguous(math.prod(dtype.shape), converted(dtype.base, scalar, known))
    elif dtype.fields is not None and dtype.names is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        types = tuple([converted(field[0], scalar, known) for field in fields])
        datatype = _record(tuple(field[1] for field in fields), types, dtype.itemsize)
    else:
        datatype = scalar(dtype)
    known[id(dtype)] = dtype, datatype
    return datatype


@lru_cache(maxsize=256)
def from_scalar(dtype: np.dtype[Any]) -> Datatype:
    """The datatype of a dtype that has no members."""
    unit = SCALARS.get(dtype.name, UNITS.get(dtype.kind, p.BYTE)) if dtype.isnative else p.BYTE
    return unit if unit.size == dtype.itemsize else contiguous(dtype.itemsize // unit.size, unit)


@lru_cache(maxsize=256)  # equal dtypes share it, and all that is compiled from it
def _record(offsets: tuple[int, ...], types: tuple[Datatype, ...], itemsize: int) -> Datatype:
    return resized(0, itemsize, struct([1] * len(types), offsets, types))
