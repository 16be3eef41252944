"""Messages that are chosen from an array by index, or joined from several."""

import math
import reprlib
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, SupportsIndex

import numpy as np

from datatypes import Datatype, folding
from datatypes.arguments import fitting, integer, integers
from datatypes.folding import Placed
from datatypes.layout import DeviceIndices, Indexed, Indices, Layout, is_regular

from .arrays import Array, as_array
from .memcpy.selection import move_now
from .memory import Parts, Pointer
from .messages import as_region
from .region import Region, element_of, prepared

Chosen = range | Indices | DeviceIndices


def take(array: Any, indices: Any, axis: SupportsIndex = 0) -> Region:
    """The region of `numpy.take(array, indices, axis)`, without copying the array.

    `indices` are integers, which may be negative, or a boolean mask, in host or device memory.
    They are checked and copied, so the caller may change them afterwards.
    """
    source, axis = as_array(array, "array"), integer("axis", axis)
    if not -len(source.shape) <= axis < len(source.shape):
        raise IndexError(f"axis {axis} is out of range for an array of shape {source.shape}")
    axis %= len(source.shape)
    chosen, others = _chosen(indices, source, axis), source.shape[:axis] + source.shape[axis + 1 :]
    fitting("the size", len(chosen) * math.prod(others) * source.dtype.itemsize)
    arrange = partial(_arranged, source, chosen, axis)
    return prepared(Region._of(arrange, source.dtype, source.pointer.address))


def concat(*messages: Any) -> Region:
    """The messages one after another, as one. Their dtypes may differ, but not their memory."""
    regions = [as_region(message) for message in messages] or [as_region(b"")]
    parts = [part for region in regions for part in region._parts or [region] if part.size]
    for part in parts:
        if part._first.device is not parts[0]._first.device:
            raise ValueError(
                f"concat needs one memory, got {parts[0]!r} and {part!r}; copy one over"
            )
    fitting("the size", sum(part.size for part in parts))
    if len(parts) < 2:
        return prepared((parts or regions)[0])

    # All memory has one range of addresses, so the parts are a struct like any other.
    first = Parts([(part._first, part._layout) for part in parts]).pointer()
    members = tuple((part._first.address - first.address, part._layout) for part in parts)
    join = _joined if all(is_regular(part._layout) for part in parts) else _joined.__wrapped__
    item = element_of(frozenset().union(*(part._elements() for part in parts)))
    region = Region._of(lambda _: (first, join(members)), item, first.address)
    region._parts = tuple(parts)
    return prepared(region)


@lru_cache(maxsize=256)  # a program joins the same faces on every step
def _joined(members: tuple[tuple[int, Layout], ...]) -> Layout:
    return folding.sequence(Placed(*member) for member in members).layout


def _arranged(
    array: Array, chosen: Chosen, axis: int, item: Datatype | None
) -> tuple[Pointer, Layout]:
    shape, strides, stride = array.shape, array.strides, array.strides[axis]
    first, entry = Array(
        array.pointer, shape[axis + 1 :], strides[axis + 1 :], array.dtype
    ).elements(item)
    if isinstance(chosen, range):
        offset, layout = Placed(chosen.start * stride, entry).repeated(
            len(chosen), chosen.step * stride
        )
    elif isinstance(chosen, np.ndarray):
        offset, layout = folding.table(chosen * stride, entry)
    else:
        offset, layout = 0, Indexed(chosen, shape[axis], stride, entry) if entry.size else entry
    return first + offset, folding.strided(shape[:axis], strides[:axis], layout)


def _chosen(indices: Any, array: Array, axis: int) -> Chosen:
    """The indices, each from 0 to the axis's length, where the array's module can read them."""
    length = array.shape[axis]
    if isinstance(indices, range):
        if not indices or (
            0 <= min(indices[0], indices[-1]) <= max(indices[0], indices[-1]) < length
        ):
            return indices
        _check_range(min(indices[0], indices[-1]), max(indices[0], indices[-1]), length)
    if isinstance(indices, range | list | tuple | int | np.integer):
        return _on_host(_listed(indices), length)

    given = as_array(indices, "indices")
    if given.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers or booleans, got dtype {given.dtype}")
    device = given.pointer.device
    if given.dtype.kind == "b":
        _check_mask(given.shape, length)
    checked = device.indices(given, length) if device and device is array.pointer.device else None
    if checked is None:
        (first, layout), values = given.elements(), np.empty(given.shape, given.dtype)
        if values.size:
            move_now(layout, first, values, packing=True)
        return _on_host(values, length)

    chosen, extremes = checked
    if extremes:
        _check_range(*extremes, length)
    return chosen if len(chosen) else range(0)


def _listed(indices: Iterable[Any] | int | np.integer[Any]) -> np.ndarray[Any, Any]:
    try:
        values = np.array(indices)
    except ValueError:
        raise ValueError(f"indices must not be ragged, got {reprlib.repr(indices)}") from None
    if values.dtype.kind in "biu":
        return values
    # This names the first entry that is no 64-bit integer, and gives an empty list a dtype.
    return integers("indices", np.array(indices, object).ravel())


def _on_host(values: np.ndarray[Any, Any], length: int) -> Indices:
    if values.dtype.kind == "b":
        _check_mask(values.shape, length)
        return np.flatnonzero(values)
    lowest = int(values.min(initial=0))
    if values.size:
        _check_range(lowest, int(values.max()), length)
    chosen: Indices = values.astype(np.int64).ravel()
    if lowest < 0:
        chosen[chosen < 0] += length
    return chosen


def _check_mask(shape: tuple[int, ...], length: int) -> None:
    if shape != (length,):
        raise IndexError(f"a mask for an axis of length {length} cannot have shape {shape}")


def _check_range(lowest: int, highest: int, length: int) -> None:
    if lowest < -length or highest >= length:
        index = highest if highest >= length else lowest
        raise IndexError(f"index {index} is out of range for an axis of length {length}")
