"""A strided array in any memory."""

from typing import Any, NamedTuple

import numpy as np

from datatypes.folding import strided_bytes
from datatypes.layout import Layout

from .pointer import Pointer


class Array(NamedTuple):
    pointer: Pointer  # the element whose indices are all 0
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def bytes_layout(self) -> Layout:
        """The layout of its elements in C order, with the padding of records."""
        return strided_bytes(self.shape, self.strides, self.dtype.itemsize)

    def box(self, ranges: dict[int, range]) -> "Array":
        """The view of some axes' ranges, which have a step of 1 and lie within them."""
        offset = sum(each.start * self.strides[axis] for axis, each in ranges.items())
        shape = [len(ranges[axis]) if axis in ranges else n for axis, n in enumerate(self.shape)]
        return Array(self.pointer + offset, tuple(shape), self.strides, self.dtype)


def contiguous(pointer: Pointer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A C-contiguous array over existing memory."""
    step, strides = dtype.itemsize, tuple[int, ...]()
    for length in reversed(shape):
        step, strides = step * length, (step, *strides)
    return Array(pointer, shape, strides, dtype)
