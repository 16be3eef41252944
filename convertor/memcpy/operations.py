"""The operations that an unpack can accumulate with, and the elements that each takes."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from datatypes.folding import Placed
from datatypes.layout import Layout
from datatypes.numpy_types import bfloat16
from datatypes.primitives import DTYPES

from ..memory.pointer import Pointer

# Kinds of element are NumPy's, with "x" for MPI's untyped bytes.
NUMBERS, ORDERED, LOGICAL, BITS = "iufc", "iuf", "iub", "iubx"


class Operation(NamedTuple):
    name: str  # MPI's, in lower case
    kinds: str


class Elements(NamedTuple):
    """A message's elements of one type."""

    dtype: np.dtype[Any]
    first: Pointer
    layout: Layout
    where: Placed  # among the message's packed bytes


OPERATIONS = {
    operation.name: operation
    for operation in [
        Operation("sum", NUMBERS),
        Operation("prod", NUMBERS),
        Operation("min", ORDERED),
        Operation("max", ORDERED),
        Operation("land", LOGICAL),
        Operation("lor", LOGICAL),
        Operation("lxor", LOGICAL),
        Operation("band", BITS),
        Operation("bor", BITS),
        Operation("bxor", BITS),
    ]
}
UNSUPPORTED = "MAXLOC", "MINLOC", "NO_OP", "OP_NULL"


def as_operation(op: Any) -> Operation | None:
    """The operation that a name or an MPI.Op stands for, or None for a plain unpack."""
    if op is None:
        return None
    if type(op) is str and op in OPERATIONS:
        return OPERATIONS[op]
    mpi = sys.modules.get("mpi4py.MPI")
    names = [*OPERATIONS, "replace"]
    if mpi and isinstance(op, mpi.Op):
        name = next((name for name in names if op == getattr(mpi, name.upper())), None)
    elif isinstance(op, str):
        name = op.lower()
    else:
        raise TypeError(f"op must be the name of an operation or an MPI.Op, got {op!r}")
    if name not in names:
        others = (f"MPI.{each}" for each in UNSUPPORTED if op == getattr(mpi, each))
        shown = repr(op) if isinstance(op, str) else next(others, "a user's MPI.Op")
        raise ValueError(f"op must be one of {', '.join(names)}, or its MPI.Op; got {shown}")
    return OPERATIONS.get(name)


@cache
def dtype_for(operation: Operation, element: str) -> np.dtype[Any]:
    """The dtype that `operation` computes a predefined type's elements in."""
    dtype = DTYPES.get(element)
    kind = "x" if element in ("BYTE", "PACKED") else dtype.kind if dtype is not None else "?"
    if dtype is None or kind not in operation.kinds:
        why = " (byte-swapped elements, and those without an MPI type, are bytes)" * (kind == "x")
        raise TypeError(f"op {operation.name!r} is not defined for {element} elements{why}")
    return bfloat16() if element == "BFLOAT16_T" else dtype


def computed_as(operation: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype whose loops give the same bits for an operation, or for "scale".

    Only a comparison needs an integer's sign, and only a product both parts of a complex number.
    """
    if dtype.kind in "bi" and operation not in ("min", "max"):
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "c" and operation != "prod":
        return np.finfo(dtype).dtype
    return dtype
