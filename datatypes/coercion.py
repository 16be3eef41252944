"""Wherever a datatype is expected, an mpi4py datatype or a NumPy dtype will do."""

import reprlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .datatype import Datatype

if TYPE_CHECKING:
    from mpi4py import MPI

DatatypeLike: TypeAlias = "Datatype | MPI.Datatype | DTypeLike"

# `from_mpi` and `from_numpy`. They add themselves, because they call the constructors, which call
# `as_datatype`.
converters: dict[str, Callable[[Any], Datatype]] = {}


def is_mpi_datatype(value: object) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")  # nobody holds one unless this is loaded
    return mpi is not None and isinstance(value, mpi.Datatype)


def as_dtype(value: Any) -> np.dtype[Any]:
    if isinstance(value, np.dtype):
        return value
    # NumPy reads None as float64, and an array or a scalar as its dtype. Here they are mistakes.
    if not isinstance(value, type | str | list | tuple | dict):
        raise TypeError(f"expected a NumPy dtype, got a {type(value).__name__}")
    dtype: np.dtype[Any] = np.dtype(value)  # type: ignore[arg-type]
    return dtype


def as_datatype(value: Any, name: str = "base") -> Datatype:
    if isinstance(value, Datatype):
        return value
    is_mpis = is_mpi_datatype(value)
    try:
        value = value if is_mpis else as_dtype(value)
    except (TypeError, ValueError, RecursionError):
        raise TypeError(
            f"{name} must be a datatype, an mpi4py datatype or a NumPy dtype, "
            f"got {reprlib.repr(value)}"
        ) from None
    try:
        return converters["mpi" if is_mpis else "numpy"](value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
