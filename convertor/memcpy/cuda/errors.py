"""Calls of the driver: their errors as exceptions, and their addresses."""

from functools import cache
from typing import Any

import cupy
from cuda.bindings import driver


def checked(error: int, *results: Any) -> tuple[Any, ...]:
    """The results of a call of the driver."""
    if error:
        raise cupy.cuda.driver.CUDADriverError(int(error))
    return results


@cache
def address_of(name: str) -> int:
    """That of a function as CUDA 12.0 has it, for compiled code to call without Python."""
    return int(checked(*driver.cuGetProcAddress(name.encode(), 12000, 0))[0])
