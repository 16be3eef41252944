"""The rows of arrays, grouped by the rank that each goes to. CUDA's indices stay there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datatypes.arguments import LIMIT, integers, listed
from datatypes.layout import Indices

from ..memcpy.indices import Checked
from .arrays import as_array, refuse_mask
from .indices import on_host
from .protocols import unlabelled
from .sorting import rows_by_key

Group = tuple[int, Any]  # a key, and its rows in order, as indices for `take`


def grouped(keys: Any, size: int, name: str, lengths: Sequence[int]) -> list[Group]:
    """The rows of each key below `size` that occurs, for arrays of these `lengths`."""
    if is_one_number(keys):
        keys = np.full(lengths[0], whole_numbers(keys, name))
    keys = _as_integers(keys, name)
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
        is_whole = (values == np.floor(values)) & (abs(values) < LIMIT)
        if not is_whole.all():
            raise ValueError(f"{name} must be whole numbers, got {values[~is_whole][0]}")
    elif values.dtype.kind != "i":
        is_flat_list = isinstance(given, list | tuple) and values.ndim == 1  # which may have True
        return integers(name, given if is_flat_list else values.ravel()).reshape(values.shape)
    return values.astype(np.int64)


def _as_integers(given: Any, name: str) -> Any:
    """An array of them with one axis, in any memory."""
    given = _as_an_array(given)
    refuse_mask(given, name)
    if not hasattr(given, "shape"):
        given = whole_numbers(listed(name, given, "integers"), name)
    dtype = given.dtype if isinstance(given, np.ndarray) else as_array(given, name).dtype
    if len(given.shape) != 1 or (dtype.kind not in "iufO" and given.shape[0]):
        raise TypeError(f"{name} must be integers on one axis, got {dtype} of shape {given.shape}")
    return given if dtype.kind in "iu" and given.shape[0] else whole_numbers(given, name)


def as_indices(given: Any, name: str) -> Indices:
    """int64 on one axis, on the host."""
    return whole_numbers(_as_integers(given, name), name)


def is_one_number(given: Any) -> bool:
    return isinstance(given, int | float) or getattr(given, "shape", None) == ()
