"""The arrays that `apply` returns."""

from typing import Any

from convertor import copy
from convertor.messages.allocating import new_array


def new_copy(array: Any, strides: tuple[int, ...]) -> Any:
    """A copy of the same library and device, with some strides."""
    result = new_array(array, tuple(array.shape), strides)
    copy(result, array)
    return result


def alone_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
