"""The rows of arrays, grouped by the rank that each goes to. CUDA's indices stay there."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datatypes.arguments import integer, integers

from ..memcpy import opencl
from ..memcpy.indices import Checked
from .arrays import as_array, refuse_mask
from .indices import check_range, on_host
from .sorting import rows_by_key

Group = tuple[int, Any]  # a key, and its rows in order, as indices for `take`


def grouped(keys: Any, size: int, name: str, lengths: Sequence[int]) -> list[Group]:
    """The rows of each key below `size` that occurs, for arrays of these `lengths`."""
    is_one = isinstance(keys, int | np.integer)
    keys = np.full(lengths[0], integer(name, keys)) if is_one else _as_integers(keys, name)
    for length in lengths:
        if length != len(keys):
            raise ValueError(f"there are {len(keys)} {name}, but {length} rows")
    if not isinstance(keys, np.ndarray):
        given = as_array(keys, name)
        if (device := given.pointer.device) and (found := device.rows_by_key(given, size)):
            (order, counts), groups = found, []
            for key, count in enumerate(counts):
                groups += [(key, Checked(order, count))] * (count > 0)
                order += 8 * count
            return groups
        keys = on_host(keys, name)
    if (groups_on_host := rows_by_key(keys, size)) is None:
        row = np.flatnonzero((keys < 0) | (keys >= size))[0]
        raise ValueError(
            f"{name} must be ranks from 0 to {size - 1}, got {keys[row]} at index {row}"
        )
    return groups_on_host


def _as_integers(given: Any, name: str) -> Any:
    """An array of them with one axis, in any memory."""
    if not hasattr(given, "shape"):
        return integers(name, given)
    refuse_mask(given, name)
    dtype = given.dtype if isinstance(given, np.ndarray) else as_array(given, name).dtype
    if len(given.shape) != 1 or (dtype.kind not in "iu" and given.shape[0]):
        raise TypeError(f"{name} must be integers on one axis, got {dtype} of shape {given.shape}")
    return given if given.shape[0] else np.empty(0, np.int64)


def as_indices(given: Any, name: str) -> Any:
    """int64, which all ranks can agree on: a CuPy array for a GPU's memory, and else NumPy's."""
    given = _as_integers(given, name)
    array = as_array(given, name)
    if array.pointer.device and (kept := array.pointer.device.as_int64(array)) is not None:
        return kept
    return integers(name, on_host(given, name))


def check_distinct(indices: Any, length: int, name: str) -> None:
    """Of `as_indices`, for an axis of that length."""
    if len(indices):
        check_range(int(indices.min()), int(indices.max()), length)
        ordered = np.sort(indices % length)  # which CuPy does on the device
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise ValueError(f"{name} has {int(repeated[0])} more than once")


def new_rows(array: Any) -> Callable[[int], Any]:
    """What makes a contiguous array of so many rows like an array's, of its library and device."""
    if isinstance(array, np.ndarray):
        return lambda count: np.empty((count, *array.shape[1:]), array.dtype)
    if hasattr(array, "new_empty"):  # PyTorch
        return lambda count: array.new_empty((count, *array.shape[1:]))
    if opencl.as_array(array, "an array") and hasattr(array, "queue"):
        return lambda count: type(array)(
            array.queue or array.context,
            (count, *array.shape[1:]),
            array.dtype,
            "C",
            array.allocator,
        )
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):

        def on_its_device(count: int) -> Any:
            return device.as_current(type(array), (count, *array.shape[1:]), array.dtype)

        device: Any = as_array(array, "an array").pointer.device
        return on_its_device
    raise TypeError(f"expected an array of NumPy, CuPy, PyTorch or pyopencl, got {type(array)}")
