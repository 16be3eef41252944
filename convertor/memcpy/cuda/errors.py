"""Outside its memory pools, CuPy reports a lack of memory as any other CUDA error."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory import out_of_memory

# The driver's numbers are the runtime's too. A size beyond all memory may count as invalid.
TOO_MUCH = driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, driver.CUresult.CUDA_ERROR_INVALID_VALUE


def allocated(kind: object, allocate: Callable[..., Any], nbytes: int, *options: Any) -> Any:
    try:
        return allocate(nbytes, *options)
    except runtime.CUDARuntimeError as error:
        if error.status in TOO_MUCH:
            raise out_of_memory(nbytes, str(kind)) from error
        raise
