"""New arrays of the same library and device as a given one."""

import sys
from typing import Any

import numpy as np

from ..memcpy import opencl
from ..memory.array import Array, contiguous
from .arrays import as_array
from .protocols import unlabelled

Numbers = tuple[int, ...]


def new_array(
    like: Any, shape: Numbers, strides: Numbers | None = None, zeroed: bool = False
) -> Any:
    """One with the dtype of `like`, and of its subclass. Without `strides` it is in C order."""
    if isinstance(like, np.ndarray):
        return _of_numpy(like, shape, strides, zeroed)
    if (data := unlabelled(like)) is not like:
        return new_array(data, shape, strides, zeroed)
    first, _, _, dtype = as_array(like, "an array")
    strides = contiguous(first, shape, dtype).strides if strides is None else strides
    offset, nbytes = _extent(shape, strides, dtype.itemsize)
    if hasattr(like, "new_empty_strided"):  # PyTorch
        if any(stride < 0 or stride % dtype.itemsize for stride in strides):
            raise ValueError(f"a tensor cannot have the strides {strides}, in bytes")
        tensor = like.new_empty_strided(shape, [stride // dtype.itemsize for stride in strides])
        return tensor.zero_() if zeroed else tensor
    kind = type(like)
    if opencl.as_array(like, "an array") and hasattr(like, "queue"):
        where = like.queue or like.context
        memory = kind(where, max(nbytes, 1), np.uint8, allocator=like.allocator)
        if zeroed:
            memory.fill(0)
        how = like.allocator, memory.base_data, offset, strides, memory.events
        return kind(where, shape, dtype, "C", *how)
    if "cupy" in sys.modules and isinstance(like, sys.modules["cupy"].ndarray):
        with like.device:
            memory = sys.modules["cupy"].ndarray(max(nbytes, 1), np.uint8)
            if zeroed:
                memory.fill(0)
            return kind(shape, dtype, memory.data + offset, strides)
    raise TypeError(f"expected an array of NumPy, CuPy, PyTorch or pyopencl, got {kind}")


def dense_strides(array: Array) -> Numbers:
    """Those of an array without gaps, whose axes lie in memory in the same order as this one's."""
    strides, step = list(array.strides), array.dtype.itemsize
    for axis in reversed(axes_in_memory(array)):
        strides[axis] = step
        step *= max(array.shape[axis], 1)
    return tuple(strides)


def axes_in_memory(array: Array) -> Numbers:
    """An array's axes, the outermost first. One that is broadcast counts as outermost."""
    lengths = [-abs(stride) or -np.inf for stride in array.strides]
    return tuple(sorted(range(len(lengths)), key=lengths.__getitem__))


def _of_numpy(like: Any, shape: Numbers, strides: Numbers | None, zeroed: bool) -> Any:
    allocate = np.zeros if zeroed else np.empty
    if strides is None:
        array = allocate(shape, like.dtype)
    else:
        offset, nbytes = _extent(shape, strides, like.itemsize)
        array = np.ndarray(shape, like.dtype, allocate(nbytes, np.uint8), offset, strides)
    if type(like) is not np.ndarray:
        array = array.view(type(like))
        array.__array_finalize__(like)
    return array


def _extent(shape: Numbers, strides: Numbers, itemsize: int) -> tuple[int, int]:
    """Where element 0 lies in the least memory that holds an array, and the size of that."""
    if 0 in shape:
        return 0, 0
    lasts = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum([last for last in lasts if last < 0]), sum(map(abs, lasts)) + itemsize
