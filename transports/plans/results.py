"""The arrays that `apply` returns."""

from typing import Any

import numpy as np

from convertor import copy
from convertor.messages.allocating import dense_strides, new_array
from convertor.messages.arrays import as_array


def new_copy(array: Any, strides: tuple[int, ...] | None = None) -> Any:
    """A copy of the same library and device. Without `strides`, its axes keep their order."""
    if strides is None:
        if isinstance(array, np.ndarray):
            return array.copy("K")
        strides = dense_strides(as_array(array, "an array"))
    result = new_array(array, tuple(array.shape), strides)
    copy(result, array)
    return result


def alone_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
