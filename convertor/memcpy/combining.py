"""Combines packed elements with those of a message: with NumPy, unless a device can."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from datatypes import folding
from datatypes.axes import axes_of, is_disjoint
from datatypes.layout import Run

from ..memory.in_flight import DONE, Completion
from ..memory.pointer import Pointer, host_bytes
from .operations import Elements, Operation
from .selection import move_now

ELEMENTS_AT_ONCE = 1 << 16  # bounds the memory that the offsets take

Values = np.ndarray[Any, Any]


def start(elements: Elements, packed: Pointer, operation: Operation, stream: Any) -> Completion:
    """Start to combine. `packed` is in the same memory as the elements, and apart from them."""
    device = elements.first.device
    completion: Completion | None = device and device.combine(
        elements, packed, operation.name, stream
    )
    if completion:
        return completion

    offset, where = elements.where
    values = np.empty(elements.number, elements.dtype)
    if device is None and isinstance(where, Run):
        values = host_bytes(packed + offset, values.nbytes).view(elements.dtype)
    else:
        move_now(where, packed + offset, values, True, stream)
    with np.errstate(all="ignore"):  # as in MPI, and on a device
        if device:
            _by_way_of_the_host(elements, values, operation.ufunc, stream)
        elif (view := _as_view(elements)) is not None:
            operation.ufunc(view, values.reshape(view.shape), out=view, casting="unsafe")
        else:
            _one_by_one(elements, values, operation.ufunc)
    return DONE


def _as_view(elements: Elements) -> Values | None:
    """All the elements as a NumPy view, if they are one and certainly have none twice."""
    size = elements.dtype.itemsize
    axes = axes_of(elements.layout, size)
    if not (axes and elements.number * size == elements.layout.size):
        return None
    if not elements.layout.compiled(is_disjoint):
        return None
    shape, strides = zip(*axes, strict=True)
    return np.ndarray(shape, elements.dtype, _memory(elements), -elements.layout.reach.low, strides)


def _one_by_one(elements: Elements, values: Values, ufunc: np.ufunc) -> None:
    memory, (low, _, grain, _), size = (
        _memory(elements),
        elements.layout.reach,
        elements.dtype.itemsize,
    )
    step = np.gcd(grain, size)  # an element may begin at any multiple of this
    cells = np.ndarray((len(memory) - size) // step + 1, elements.dtype, memory, 0, (step,))
    for first, offsets in _offsets(elements):
        ufunc.at(cells, (offsets - low) // step, values[first : first + len(offsets)])


def _by_way_of_the_host(elements: Elements, values: Values, ufunc: np.ufunc, stream: Any) -> None:
    for first, offsets in _offsets(elements):
        distinct, which = np.unique(offsets, return_inverse=True)
        offset, layout = folding.table(distinct, Run(elements.dtype.itemsize))
        cells = np.empty(len(distinct), elements.dtype)
        move_now(layout, elements.first + offset, cells, True, stream)
        ufunc.at(cells, which, values[first : first + len(offsets)])
        move_now(layout, elements.first + offset, cells, False, stream)


def _offsets(elements: Elements) -> Iterator[tuple[int, Values]]:
    for first in range(0, elements.number, ELEMENTS_AT_ONCE):
        numbers = np.arange(first, min(first + ELEMENTS_AT_ONCE, elements.number))
        yield first, elements.layout.locate(numbers * elements.dtype.itemsize)


def _memory(elements: Elements) -> Values:
    low, high, _, _ = elements.layout.reach
    return host_bytes(elements.first + low, high - low)
