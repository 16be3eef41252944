"""Indices, ranks and starts in all the forms that programs write them."""

from typing import Any

import numpy as np

from datatypes.arguments import LIMIT, integers, listed
from datatypes.layout import Indices

from ..memory.device import Index
from .arrays import as_array, refuse_mask
from .indices import check_range, on_host
from .protocols import unlabelled


def as_numpy(given: Any, name: str) -> np.ndarray[Any, Any]:
    """Some numbers in any form and memory."""
    return np.asarray(on_host(_as_an_array(given), name))


def _as_an_array(given: Any) -> Any:
    """What only NumPy can read, such as a table or a data set in a file, becomes its array."""
    given = unlabelled(given)
    is_exported = hasattr(given, "__dlpack__") or hasattr(given, "__cuda_array_interface__")
    return np.asarray(given) if hasattr(given, "__array__") and not is_exported else given


def whole_numbers(given: Any, name: str) -> Indices:
    """A new array of int64 on the host, from anything that NumPy makes whole numbers of."""
    values = as_numpy(given, name)
    if values.dtype.kind == "f":
        is_whole = (values == np.floor(values)) & (abs(values) < np.float64(LIMIT))
        if not is_whole.all():
            raise ValueError(f"{name} must be whole numbers, got {values[~is_whole][0]}")
    elif values.dtype.kind != "i":
        is_flat_list = isinstance(given, list | tuple) and values.ndim == 1  # which may have True
        return integers(name, given if is_flat_list else values.ravel()).reshape(values.shape)
    return values.astype(np.int64)


def on_one_axis(given: Any, name: str) -> Any:
    """An array of numbers with one axis, in any memory. Its floats are not yet checked."""
    given = _as_an_array(given)
    refuse_mask(given, name)
    if not hasattr(given, "shape"):
        given = whole_numbers(listed(name, given, "integers"), name)
    dtype = given.dtype if isinstance(given, np.ndarray) else as_array(given, name).dtype
    if len(given.shape) != 1 or (dtype.kind not in "iufO" and given.shape[0]):
        raise TypeError(f"{name} must be integers on one axis, got {dtype} of shape {given.shape}")
    return given if dtype.kind in "iuf" and given.shape[0] else whole_numbers(given, name)


def as_indices(given: Any, name: str) -> Indices:
    """int64 on one axis, on the host."""
    return whole_numbers(on_one_axis(given, name), name)


def checked_rows(given: Any, length: int) -> Any:
    """Some of so many rows, given as indices or a mask, as a private list of indices from 0 up.

    Those on a GPU stay there.
    """
    given = _as_an_array(given)
    if isinstance(given, list | tuple) and np.asarray(given[:1]).dtype == bool:
        given = np.asarray(given)
    array = as_array(given, "rows") if len(getattr(given, "shape", ())) == 1 else None
    is_mask = array is not None and array.dtype.kind == "b"
    if is_mask and len(given) != length:
        raise ValueError(f"rows is a mask of length {len(given)}, for arrays of {length} rows")
    if array and len(given) and array.dtype.kind in "biu" and (device := array.pointer.device):
        kept = device.indices([Index(array, length, 1)], 0) if device.flat else None
        if kept is not None:
            return kept if len(kept) else np.empty(0, np.int64)
    if is_mask:
        return np.flatnonzero(as_numpy(given, "rows"))
    rows = as_indices(given, "rows")
    if len(rows) and rows.view(np.uint64).max() >= length:
        check_range(int(rows.min()), int(rows.max()), length)
        rows %= length
    return rows


def is_one_number(given: Any) -> bool:
    return isinstance(given, int | float) or getattr(given, "shape", None) == ()
