"""CUDA's errors as exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory.device import out_of_memory

# The driver's numbers are the runtime's too. A size beyond all memory may count as invalid.
TOO_MUCH = driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, driver.CUresult.CUDA_ERROR_INVALID_VALUE


def checked(error: int, *results: Any) -> tuple[Any, ...]:
    """The results of a call of the driver."""
    if error:
        raise cupy.cuda.driver.CUDADriverError(int(error))
    return results


@contextmanager
def running_out(nbytes: int, kind: object) -> Iterator[None]:
    """Outside its memory pools, CuPy reports a lack of memory as any other CUDA error."""
    try:
        yield
    except runtime.CUDARuntimeError as error:
        if error.status in TOO_MUCH:
            raise out_of_memory(nbytes, str(kind)) from error
        raise
