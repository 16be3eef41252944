"""What the bytes are: MPI's derived datatypes as immutable values."""

import copyreg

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
from .serial import from_bytes, to_bytes
from .signature import get_count, get_elements, signatures_match
from .views import from_view

__all__ = [
    "Datatype",
    "contiguous",
    "darray",
    "from_bytes",
    "from_mpi",
    "from_numpy",
    "from_view",
    "get_count",
    "get_elements",
    "hindexed",
    "hindexed_block",
    "hvector",
    "indexed",
    "indexed_block",
    "resized",
    "signatures_match",
    "struct",
    "subarray",
    "to_bytes",
    "to_mpi",
    "vector",
]
__all__ += primitives.__all__


def _rebuild(name: str, *arguments: object) -> Datatype:
    """Stored pickles call this by name, with public names and arguments alone. Never move it."""
    datatype: Datatype = globals()[name](*arguments) if arguments else globals()[name]
    return datatype


copyreg.pickle(Datatype, lambda datatype: (_rebuild, ("from_bytes", to_bytes(datatype))))
