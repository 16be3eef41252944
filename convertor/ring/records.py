"""The records of a ring, as users write them."""

from typing import Any

import numpy as np

Batch = np.ndarray[Any, Any]


def record_type(name: str, given: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"{name} must have bytes and no Python objects, got {dtype}")
    return dtype


def as_records(given: Any, dtype: np.dtype[Any]) -> Batch:
    """A contiguous array of them. A float may be rounded, but no integer may change."""
    is_numpys = isinstance(given, np.ndarray | np.generic)
    cast = given.astype(dtype.base, casting="same_kind", copy=False) if is_numpys else given
    records = np.asarray(cast, dtype.base, order="C")
    if records.size and records.shape[records.ndim - dtype.ndim :] != dtype.shape:
        raise ValueError(f"records must end in the shape {dtype.shape}, got {records.shape}")
    # NumPy itself refuses a Python integer that does not fit.
    if not (np.can_cast(given.dtype, dtype.base) if is_numpys else isinstance(given, int)):
        _check_integers(records, np.asarray(given, _with_objects(dtype.base)))
    return records


def _with_objects(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same type, in which integers and booleans can be any value."""
    if dtype.names:
        fields = [(name, dtype[name]) for name in dtype.names]
        return np.dtype([(name, _with_objects(each.base), each.shape) for name, each in fields])
    return np.dtype(object) if dtype.kind in "biu" else dtype


def _check_integers(records: Batch, given: Batch) -> None:
    for name in records.dtype.names or ():
        _check_integers(records[name], given[name])
    if records.dtype.kind in "biu" and (changed := given[given != records]).size:
        raise ValueError(f"a record's {records.dtype} cannot hold {changed[0]!r}; convert it first")
