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

    is_mpis = is_mpi_datatype(value)
    try:
        value = value if is_mpis else as_dtype(value)
    except (TypeError, ValueError, RecursionError):
        raise TypeError(
            f"{name} must be a datatype, an mpi4py datatype or a NumPy dtype, "
            f"got {reprlib.repr(value)}"
        ) from None
    try:
        return from_mpi(value) if is_mpis else from_numpy(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
