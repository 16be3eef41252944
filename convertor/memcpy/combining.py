"""Combines packed elements with those of a message: with NumPy, unless a device can."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from datatypes import folding
from datatypes.axes import axes_of
from datatypes.layout import Run

from ..memory import Pointer, host_bytes
from ..operations import Operation
from .module import DONE, Completion, Strand
from .selection import move_now

ELEMENTS_AT_ONCE = 1 << 16  # bounds the memory that the offsets take

Values = np.ndarray[Any, Any]


def start(strand: Strand, packed: Pointer, operation: Operation, stream: Any) -> Completion:
    """`packed` is in the same memory as the strand, and apart from it."""
    device = strand.first.device
    if device and (completion := device.combine(strand, packed, operation.name, stream)):
        return completion

    offset, where = strand.where
    values = np.empty(strand.count, strand.dtype)
    if device is None and isinstance(where, Run):
        values = host_bytes(packed + offset, values.nbytes).view(strand.dtype)
    else:
        move_now(where, packed + offset, values, True, stream)
    with np.errstate(all="ignore"):  # as in MPI, and on a device
        if device:
            _by_way_of_the_host(strand, values, operation.ufunc, stream)
        elif (view := _as_view(strand)) is not None:
            operation.ufunc(view, values.reshape(view.shape), out=view, casting="unsafe")
        else:
            _one_by_one(strand, values, operation.ufunc)
    return DONE


def _as_view(strand: Strand) -> Values | None:
    """The whole strand as a NumPy view, if it is one and certainly has no element twice."""
    size = strand.dtype.itemsize
    axes = axes_of(strand.layout, size)
    if axes is None or strand.count * size < strand.layout.size:
        return None
    span = size
    for count, stride in sorted(axes, key=lambda axis: abs(axis[1])):
        if count > 1 and abs(stride) < span:
            return None
        span += (count - 1) * abs(stride)
    shape, strides = zip(*axes, strict=True)
    return np.ndarray(shape, strand.dtype, _memory(strand), -strand.layout.reach.low, strides)


def _one_by_one(strand: Strand, values: Values, ufunc: np.ufunc) -> None:
    memory, (low, _, grain, _), size = _memory(strand), strand.layout.reach, strand.dtype.itemsize
    step = np.gcd(grain, size)  # an element may begin at any multiple of this
    cells = np.ndarray((len(memory) - size) // step + 1, strand.dtype, memory, 0, (step,))
    for first, offsets in _offsets(strand):
        ufunc.at(cells, (offsets - low) // step, values[first : first + len(offsets)])


def _by_way_of_the_host(strand: Strand, values: Values, ufunc: np.ufunc, stream: Any) -> None:
    for first, offsets in _offsets(strand):
        distinct, which = np.unique(offsets, return_inverse=True)
        offset, layout = folding.table(distinct, Run(strand.dtype.itemsize))
        cells = np.empty(len(distinct), strand.dtype)
        move_now(layout, strand.first + offset, cells, True, stream)
        ufunc.at(cells, which, values[first : first + len(offsets)])
        move_now(layout, strand.first + offset, cells, False, stream)


def _offsets(strand: Strand) -> Iterator[tuple[int, Values]]:
    for first in range(0, strand.count, ELEMENTS_AT_ONCE):
        elements = np.arange(first, min(first + ELEMENTS_AT_ONCE, strand.count))
        yield first, strand.layout.locate(elements * strand.dtype.itemsize)


def _memory(strand: Strand) -> Values:
    low, high, _, _ = strand.layout.reach
    return host_bytes(strand.first + low, high - low)
