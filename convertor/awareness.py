"""Whether the MPI library can read device memory. A wrong yes crashes, so unknown means no."""

import ctypes
from functools import cache


@cache
def is_cuda_aware() -> bool:
    from mpi4py import MPI

    # Symbols are looked up in a library's dependencies too, so this finds the MPI that is in use.
    try:
        query = ctypes.CDLL(MPI.__file__).MPIX_Query_cuda_support
    except (OSError, AttributeError):
        return False
    return bool(query() == 1)
