"""The predefined types, under mpi4py's names."""

from typing import Any

import numpy as np

from .bounds import Bounds, Member, enclosing
from .datatype import Datatype
from .folding import Placed, sequence
from .layout import Run

PREDEFINED: dict[str, Datatype] = {}
DTYPES: dict[str, np.dtype[Any]] = {}  # of all but the pairs
PAIRS: dict[str, tuple[list[int], list[int], list[Datatype]]] = {}  # as arguments of `struct`


def _define(name: str, bounds: Bounds, placed: Placed) -> Datatype:
    PREDEFINED[name] = Datatype(name, (), bounds, placed)
    return PREDEFINED[name]


def _basic(name: str, typecode: str) -> Datatype:
    """A type with the size and alignment that NumPy's `typecode` has on this platform."""
    dtype = DTYPES[name] = np.dtype(typecode)
    size, alignment = dtype.itemsize, dtype.alignment
    return _define(name, Bounds(size, 0, size, 0, size, alignment), Placed(0, Run(size)))


def _pair(name: str, value: Datatype) -> Datatype:
    """C's `struct { value; int index; }`."""
    at = value.size + -value.size % INT._bounds.alignment
    PAIRS[name] = [1, 1], [0, at], [value, INT]
    bounds = enclosing([Member(value._bounds), Member(INT._bounds).shifted(at)])
    return _define(name, bounds, sequence([value._placed, INT._placed.shifted(at)]))


BYTE = _basic("BYTE", "B")
PACKED = _basic("PACKED", "B")
CHAR = _basic("CHAR", "b")
WCHAR = _basic("WCHAR", "i4")
C_BOOL = BOOL = _basic("C_BOOL", "?")

SIGNED_CHAR = _basic("SIGNED_CHAR", "b")
SHORT = SIGNED_SHORT = _basic("SHORT", "h")
INT = SIGNED_INT = _basic("INT", "i")
LONG = SIGNED_LONG = _basic("LONG", "l")
LONG_LONG = SIGNED_LONG_LONG = _basic("LONG_LONG", "q")
UNSIGNED_CHAR = _basic("UNSIGNED_CHAR", "B")
UNSIGNED_SHORT = _basic("UNSIGNED_SHORT", "H")
UNSIGNED = UNSIGNED_INT = _basic("UNSIGNED", "I")
UNSIGNED_LONG = _basic("UNSIGNED_LONG", "L")
UNSIGNED_LONG_LONG = _basic("UNSIGNED_LONG_LONG", "Q")

INT8_T = SINT8_T = _basic("INT8_T", "i1")
INT16_T = SINT16_T = _basic("INT16_T", "i2")
INT32_T = SINT32_T = _basic("INT32_T", "i4")
INT64_T = SINT64_T = _basic("INT64_T", "i8")
UINT8_T = _basic("UINT8_T", "u1")
UINT16_T = _basic("UINT16_T", "u2")
UINT32_T = _basic("UINT32_T", "u4")
UINT64_T = _basic("UINT64_T", "u8")

AINT = _basic("AINT", "intp")
OFFSET = _basic("OFFSET", "i8")
COUNT = _basic("COUNT", "i8")

FLOAT16_T = _basic("FLOAT16_T", "f2")
BFLOAT16_T = _basic("BFLOAT16_T", "f2")
FLOAT = FLOAT32_T = _basic("FLOAT", "f")
DOUBLE = FLOAT64_T = _basic("DOUBLE", "d")
LONG_DOUBLE = _basic("LONG_DOUBLE", "g")
C_FLOAT_COMPLEX = C_COMPLEX = _basic("C_FLOAT_COMPLEX", "F")
C_DOUBLE_COMPLEX = _basic("C_DOUBLE_COMPLEX", "D")
C_LONG_DOUBLE_COMPLEX = _basic("C_LONG_DOUBLE_COMPLEX", "G")

SHORT_INT = _pair("SHORT_INT", SHORT)
TWOINT = INT_INT = _pair("TWOINT", INT)
LONG_INT = _pair("LONG_INT", LONG)
FLOAT_INT = _pair("FLOAT_INT", FLOAT)
DOUBLE_INT = _pair("DOUBLE_INT", DOUBLE)
LONG_DOUBLE_INT = _pair("LONG_DOUBLE_INT", LONG_DOUBLE)

__all__ = [  # noqa: RUF022
    "AINT", "BFLOAT16_T", "BOOL", "BYTE", "CHAR", "COUNT", "C_BOOL", "C_COMPLEX",
    "C_DOUBLE_COMPLEX", "C_FLOAT_COMPLEX", "C_LONG_DOUBLE_COMPLEX", "DOUBLE", "DOUBLE_INT",
    "FLOAT", "FLOAT16_T", "FLOAT32_T", "FLOAT64_T", "FLOAT_INT", "INT", "INT16_T", "INT32_T",
    "INT64_T", "INT8_T", "INT_INT", "LONG", "LONG_DOUBLE", "LONG_DOUBLE_INT", "LONG_INT",
    "LONG_LONG", "OFFSET", "PACKED", "SHORT", "SHORT_INT", "SIGNED_CHAR", "SIGNED_INT",
    "SIGNED_LONG", "SIGNED_LONG_LONG", "SIGNED_SHORT", "SINT16_T", "SINT32_T", "SINT64_T",
    "SINT8_T", "TWOINT", "UINT16_T", "UINT32_T", "UINT64_T", "UINT8_T", "UNSIGNED",
    "UNSIGNED_CHAR", "UNSIGNED_INT", "UNSIGNED_LONG", "UNSIGNED_LONG_LONG", "UNSIGNED_SHORT",
    "WCHAR",
]  # fmt: skip
