"""Combines packed elements with those of a message: with NumPy, unless a device can."""

from collections.abc import Callable, Iterator
from functools import partial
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
Call = Callable[[], object]


def start(elements: Elements, packed: Pointer, operation: Operation, stream: Any) -> Completion:
    """Start to combine. `packed` is in the same memory as the elements, and apart from them."""
    result = None
    with np.errstate(all="ignore"):  # as in MPI, and on a device
        for call in calls(elements, packed, operation, stream):
            result = call()
    return result if isinstance(result, Completion) else DONE


def calls(elements: Elements, packed: Pointer, operation: Operation, stream: Any) -> Iterator[Call]:
    """`start` in steps, for any number of times. If an exception ends one, it can be called again.

    For each only copies; or it is compiled, so that no signal handler runs after its work.
    """
    device = elements.first.device
    if device and (launch := device.combining(elements, packed, operation.name, stream)):
        yield launch
        return

    offset, where = elements.where
    values = np.empty(elements.number, elements.dtype)
    if device is None and isinstance(where, Run):
        values = host_bytes(packed + offset, values.nbytes).view(elements.dtype)
    else:
        yield partial(move_now, where, packed + offset, values, True, stream)
    if device:
        yield from _by_way_of_the_host(elements, values, operation.ufunc, stream)
    elif (view := _as_view(elements)) is not None:
        yield partial(operation.ufunc, view, values.reshape(view.shape), out=view, casting="unsafe")
    else:
        yield from _one_by_one(elements, values, operation.ufunc)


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


def _one_by_one(elements: Elements, values: Values, ufunc: np.ufunc) -> Iterator[Call]:
    memory, size = _memory(elements), elements.dtype.itemsize
    low, _, grain, _ = elements.layout.reach
    step = np.gcd(grain, size)  # an element may begin at any multiple of this
    cells = np.ndarray((len(memory) - size) // step + 1, elements.dtype, memory, 0, (step,))
    for first, offsets in _offsets(elements):
        yield partial(
            ufunc.at, cells, (offsets - low) // step, values[first : first + len(offsets)]
        )


def _by_way_of_the_host(
    elements: Elements, values: Values, ufunc: np.ufunc, stream: Any
) -> Iterator[Call]:
    for first, offsets in _offsets(elements):
        distinct, which = np.unique(offsets, return_inverse=True)
        offset, layout = folding.table(distinct, Run(elements.dtype.itemsize))
        cells = np.empty(len(distinct), elements.dtype)
        yield partial(move_now, layout, elements.first + offset, cells, True, stream)
        yield partial(ufunc.at, cells, which, values[first : first + len(offsets)])
        yield partial(move_now, layout, elements.first + offset, cells, False, stream)


def _offsets(elements: Elements) -> Iterator[tuple[int, Values]]:
    for first in range(0, elements.number, ELEMENTS_AT_ONCE):
        numbers = np.arange(first, min(first + ELEMENTS_AT_ONCE, elements.number))
        yield first, elements.layout.locate(numbers * elements.dtype.itemsize)


def _memory(elements: Elements) -> Values:
    low, high, _, _ = elements.layout.reach
    return host_bytes(elements.first + low, high - low)
