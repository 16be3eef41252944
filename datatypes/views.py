"""A view of an array as a datatype."""

import math
from typing import Any, NamedTuple

import numpy as np

from .constructors import contiguous, hindexed_block, hvector, resized
from .datatype import Datatype
from .numpy_types import from_numpy, interface_dtype

Numbers = tuple[int, ...]


def from_view(view: Any, base: Any) -> Datatype:
    """The type that selects the elements of `view`, in C order, from the contiguous array `base`.

    Its lower bound is 0 and its extent is that of `base`. Neither array is read.
    """
    part, whole = _described(view, "view"), _described(base, "base")
    if not whole.is_contiguous():
        raise BufferError(
            f"base must be contiguous, got shape {whole.shape} with strides {whole.strides}"
        )
    offset = part.address - whole.address if part.nbytes else 0
    selected = strided(part.shape, part.strides, from_numpy(part.dtype), offset)
    low, high = selected.true_lb, selected.true_lb + selected.true_extent
    if selected.size and not (low >= 0 and high <= whole.nbytes):
        raise ValueError(
            f"the view of shape {part.shape} lies outside base, of shape {whole.shape}; "
            "make it by slicing base, since indexing with an array makes a copy"
        )
    return resized(0, whole.nbytes, selected)


def strided(shape: Numbers, strides: Numbers, item: Datatype, offset: int) -> Datatype:
    """An array of items in C order, whose first one stands on byte `offset`."""
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1:
            adjacent = stride == item.extent
            item = contiguous(length, item) if adjacent else hvector(length, 1, stride, item)
    return hindexed_block(1, [offset], item)


class _Array(NamedTuple):
    address: int
    shape: Numbers
    strides: Numbers
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_contiguous(self) -> bool:
        """Whether its elements fill a block of memory, with the axes in any order."""
        size = self.dtype.itemsize
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
            if length > 1 and stride != size:
                return not self.nbytes
            size *= length
        return True


def _described(source: Any, name: str) -> _Array:
    if interface := getattr(source, "__cuda_array_interface__", None):
        shape, dtype = tuple(interface["shape"]), interface_dtype(interface)
        in_c_order = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        strides = tuple(interface.get("strides") or in_c_order)
        return _Array(interface["data"][0], shape, strides, dtype)
    try:
        array = np.asarray(source, copy=False)
    except ValueError:
        raise TypeError(
            f"{name} must be an array in host or CUDA memory, got {type(source).__name__}"
        ) from None
    return _Array(array.ctypes.data, array.shape, array.strides, array.dtype)
