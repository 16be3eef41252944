"""The driver's errors as exceptions."""

from typing import Any

import cupy


def checked(error: int, *results: Any) -> tuple[Any, ...]:
    """The results of a call of the driver."""
    if error:
        raise cupy.cuda.driver.CUDADriverError(int(error))
    return results
