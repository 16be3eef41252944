"""What the bytes are: MPI's derived datatypes as immutable values."""

from . import primitives
from .constructors import (
    contiguous,
    hindexed,
    hindexed_block,
    hvector,
    indexed,
    indexed_block,
    resized,
    struct,
    vector,
)
from .datatype import Datatype
from .grids import darray, subarray
from .mpi_types import from_mpi, to_mpi
from .numpy_types import from_numpy
from .primitives import *  # noqa: F403

__all__ = [
    "Datatype",
    "contiguous",
    "darray",
    "from_mpi",
    "from_numpy",
    "hindexed",
    "hindexed_block",
    "hvector",
    "indexed",
    "indexed_block",
    "resized",
    "struct",
    "subarray",
    "to_mpi",
    "vector",
]
__all__ += primitives.__all__


def _rebuild(name: str, *arguments: object) -> Datatype:
    """Stored pickles call this by name, with public names and arguments alone. Never move it."""
    datatype: Datatype = globals()[name](*arguments) if arguments else globals()[name]
    return datatype
