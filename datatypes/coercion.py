"""Wherever a datatype is expected, an mpi4py datatype or a NumPy dtype will do."""

import reprlib
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import DTypeLike

from .datatype import Datatype

if TYPE_CHECKING:
    from mpi4py import MPI

DatatypeLike: TypeAlias = "Datatype | MPI.Datatype | DTypeLike"


def is_mpi_datatype(value: object) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")  # nobody holds one unless this is loaded
    return mpi is not None and isinstance(value, mpi.Datatype)


def as_datatype(value: Any, name: str = "base") -> Datatype:
    if isinstance(value, Datatype):
        return value

    # Both of these call the constructors, which call this function.
    from .mpi_types import from_mpi
    from .numpy_types import as_dtype, from_numpy

    if is_mpi_datatype(value):
        return from_mpi(value)
    try:
        dtype = as_dtype(value)
    except (TypeError, ValueError, RecursionError):
        raise TypeError(
            f"{name} must be a datatype, an mpi4py datatype or a NumPy dtype, "
            f"got {reprlib.repr(value)}"
        ) from None
    return from_numpy(dtype)
