"""New arrays of the same library and device as a given one."""

import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from ..memcpy import opencl
from ..memory.array import Array
from .arrays import as_array
from .protocols import unlabelled

Numbers = tuple[int, ...]


def new_array(
    like: Any,
    shape: Numbers,
    strides: Numbers | None = None,
    zeroed: bool = False,
    dtype: np.dtype[Any] | None = None,
) -> Any:
    """One of the subclass of `like`, and by default of its dtype and in C order."""
    if isinstance(like, np.ndarray):
        return _of_numpy(like, shape, strides, zeroed, like.dtype if dtype is None else dtype)
    like = unlabelled(like)
    if isinstance(like, np.ndarray):
        return new_array(like, shape, strides, zeroed, dtype)
    if dtype is None:
        dtype = as_array(like, "an array").dtype
    return allocator_of(like)(like, shape, strides, zeroed, dtype)


def allocator_of(like: Any) -> Callable[..., Any]:
    """The function that makes arrays of its library. It raises for an unknown one."""
    if isinstance(like, np.ndarray):
        return _of_numpy
    if "cupy" in sys.modules and isinstance(like, sys.modules["cupy"].ndarray):
        return _of_cupy
    if hasattr(like, "new_empty_strided"):
        return _of_torch
    if opencl.as_array(like, "an array") and hasattr(like, "queue"):
        return _of_opencl
    raise TypeError(f"expected an array of NumPy, CuPy, PyTorch or pyopencl, got {type(like)}")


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


def _of_numpy(like: Any, shape: Numbers, strides: Numbers | None, zeroed: bool, dtype: Any) -> Any:
    allocate = np.zeros if zeroed else np.empty
    if strides is None:
        array = allocate(shape, dtype)
    else:
        offset, nbytes = _extent(shape, strides, dtype.itemsize)
        array = np.ndarray(shape, dtype, allocate(nbytes, np.uint8), offset, strides)
    if type(like) is not np.ndarray:
        array = array.view(type(like))
        array.__array_finalize__(like)
    return array


def _of_cupy(like: Any, shape: Numbers, strides: Numbers | None, zeroed: bool, dtype: Any) -> Any:
    offset, nbytes = _extent(shape, strides, dtype.itemsize)
    with like.device:
        memory = sys.modules["cupy"].cuda.alloc(max(nbytes, 1))
        if zeroed:
            memory.memset_async(0, nbytes)
        return type(like)(shape, dtype, memory + offset, strides)


def _of_torch(like: Any, shape: Numbers, strides: Numbers | None, zeroed: bool, dtype: Any) -> Any:
    if any(stride < 0 or stride % dtype.itemsize for stride in strides or ()):
        raise ValueError(f"a tensor cannot have the strides {strides}, in bytes")
    if not dtype.isnative or (theirs := getattr(sys.modules["torch"], dtype.name, None)) is None:
        raise TypeError(f"a tensor cannot have the dtype {dtype}")
    if strides is None:
        tensor = like.new_empty(shape, dtype=theirs)
    else:
        steps = [stride // dtype.itemsize for stride in strides]
        tensor = like.new_empty_strided(shape, steps, dtype=theirs)
    return tensor.zero_() if zeroed else tensor


def _of_opencl(like: Any, shape: Numbers, strides: Numbers | None, zeroed: bool, dtype: Any) -> Any:
    offset, nbytes = _extent(shape, strides, dtype.itemsize)
    kind, where = type(like), like.queue or like.context
    memory = kind(where, max(nbytes, 1), np.uint8, allocator=like.allocator)
    if zeroed:
        memory.fill(0)
    how = like.allocator, memory.base_data, offset, strides, memory.events
    return kind(where, shape, dtype, "C", *how)


def _extent(shape: Numbers, strides: Numbers | None, itemsize: int) -> tuple[int, int]:
    """The offset of element 0 in the smallest allocation that holds an array, and its size."""
    if strides is None or 0 in shape:
        return 0, prod(shape) * itemsize
    lasts = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum([last for last in lasts if last < 0]), sum(map(abs, lasts)) + itemsize
