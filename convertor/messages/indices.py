"""The indices of a `take`, in all the forms that users write them."""

import math
import reprlib
from typing import Any

import numpy as np

from datatypes.arguments import integers
from datatypes.layout import DeviceIndices

from ..memcpy import opencl
from ..memcpy.indices import Checked
from ..memcpy.selection import move_now
from ..memory.array import Array
from ..memory.device import Device, Index
from .arrays import as_array, refuse_mask

Numbers = tuple[int, ...]
Values = np.ndarray[Any, Any]
# Indices on one axis, which begins `offset` bytes from element 0; and its length and stride.
# Or a tuple of NumPy arrays of one shape, one for each axis, which need no more.
Chosen = tuple[range | Values | DeviceIndices | tuple[Values, ...], int, int, int]


def read_indices(
    indices: Any, shape: Numbers, strides: Numbers, device: Device | None
) -> tuple[int, Chosen]:
    """How many of the first axes they index, and what they choose."""
    if isinstance(indices, Checked) and indices.pointer.device is not device:
        indices = indices.fetch()
    if isinstance(indices, Checked):  # as a `Grouping` has them
        return 1, (indices, 0, shape[0], strides[0])
    for each in indices if isinstance(indices, tuple) else [indices]:
        _refuse_comparison(each, shape)
    if isinstance(indices, tuple) and any(map(_is_array, indices)):
        return _on_several_axes(indices, shape, strides, device)
    if getattr(indices, "ndim", 0) > 1 and _read(indices).dtype.kind == "b":
        return _on_several_axes((indices,), shape, strides, device)
    return 1, _on_one_axis(indices, shape[0], strides[0], device)


def _refuse_comparison(index: Any, shape: Numbers) -> None:
    """pyopencl compares to int8, so such an array may be a mask as well as indices."""
    if getattr(index, "dtype", None) != np.int8 or not (given := opencl.as_array(index, "indices")):
        return
    if (
        given.shape
        and set(given.shape) <= set(shape)
        and _fetched(given).view("u1").max(initial=0) < 2
    ):
        raise TypeError(
            "these int8 values could be a mask or indices; pass array.view(bool) for the result of "
            'a comparison, or array.astype("i4") for indices'
        )


def _is_array(index: Any) -> bool:
    return isinstance(index, list | tuple | range | slice) or getattr(index, "ndim", 0) > 0


def _on_one_axis(indices: Any, length: int, stride: int, device: Device | None) -> Chosen:
    """Integers on the host are left for the caller to check."""
    if isinstance(indices, range) and indices:
        check_range(min(indices[0], indices[-1]), max(indices[0], indices[-1]), length)
        if min(indices[0], indices[-1]) >= 0:
            return indices, 0, length, stride
    given = _read(indices)
    if given.dtype.kind == "b":
        _check_mask(given.shape, (length,))
    if device and _is_on(given, device) and (kept := device.indices([Index(given, length, 1)], 0)):
        return kept, 0, length, stride
    values = _fetched(given)
    return np.flatnonzero(values) if values.dtype.kind == "b" else values, 0, length, stride


def _on_several_axes(
    indices: tuple[Any, ...], shape: Numbers, strides: Numbers, device: Device | None
) -> tuple[int, Chosen]:
    """On a device, the same places become indices on one axis."""
    arrays: list[Any] = []
    for given in map(_read, indices):
        if given.dtype.kind == "b":  # it stands for the indices of its true places, as in NumPy
            _check_mask(given.shape, shape[len(arrays) : len(arrays) + max(1, len(given.shape))])
            arrays += np.nonzero(_fetched(given))
        else:
            arrays.append(given)
    if len(arrays) > len(shape):
        raise IndexError(f"{len(arrays)} index arrays are too many for axes of lengths {shape}")
    try:
        np.broadcast_shapes(*(each.shape for each in arrays))
    except ValueError:
        shapes = ", ".join(str(each.shape) for each in arrays)
        raise IndexError(f"index arrays of shapes {shapes} cannot be broadcast together") from None

    if device and all(_is_on(each, device) for each in arrays):
        lengths, unit = shape[: len(arrays)], math.gcd(*strides[: len(arrays)]) or 1
        steps = [stride // unit for stride in strides[: len(arrays)]]
        lasts = [max(length - 1, 0) * step for length, step in zip(lengths, steps, strict=True)]
        origin, span = -sum(min(0, last) for last in lasts), sum(map(abs, lasts)) + 1
        if kept := device.indices(list(map(Index, arrays, lengths, steps)), origin):
            return len(arrays), (kept, -origin * unit, span, unit)
    return len(arrays), (tuple(np.broadcast_arrays(*map(_fetched, arrays))), 0, 0, 0)


def check_range(lowest: int, highest: int, length: int) -> None:
    if lowest < -length or highest >= length:
        index = highest if highest >= length else lowest
        raise IndexError(f"index {index} is out of range for an axis of length {length}")


def _read(indices: Any) -> Any:
    """A NumPy array, or the `Array` of any other."""
    if isinstance(indices, slice) or indices is Ellipsis:
        raise TypeError(f"indices cannot be {indices}; slice the array itself, or pass axis=")
    if isinstance(indices, range | list | tuple | int | np.integer):
        return _listed(indices)
    refuse_mask(indices, "indices")
    given = indices if isinstance(indices, np.ndarray) else as_array(indices, "indices")
    if given.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers or booleans, got dtype {given.dtype}")
    return given


def _listed(indices: Any) -> Values:
    try:
        values = np.array(indices)
    except ValueError:
        raise ValueError(f"indices must not be ragged, got {reprlib.repr(indices)}") from None
    if values.dtype.kind in "biu":
        return values
    # This names the first entry that is no 64-bit integer, and gives an empty list a dtype.
    return integers("indices", np.array(indices, object).ravel()).reshape(values.shape)


def _is_on(given: Values | Array, device: Device) -> bool:
    return isinstance(given, Array) and given.pointer.device is device


def _fetched(given: Values | Array) -> Values:
    if isinstance(given, np.ndarray):
        return given
    values = np.empty(given.shape, given.dtype)
    if values.size:
        move_now(given.bytes_layout(), given.pointer, values, packing=True)
    return values


def on_host(numbers: Any, name: str) -> Any:
    """Counts or displacements, fetched if they are an array of another library than NumPy."""
    refuse_mask(numbers, name)
    if isinstance(numbers, np.ndarray | np.generic) or not hasattr(numbers, "shape"):
        return numbers
    return _fetched(as_array(numbers, name))


def _check_mask(shape: Numbers, lengths: Numbers) -> None:
    if shape != lengths or not shape:
        raise IndexError(f"a mask for axes of lengths {lengths} cannot have shape {shape}")
