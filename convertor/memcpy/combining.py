"""Copies with arithmetic outside a step, and by way of the host where a device has no kernel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from datatypes import folding
from datatypes.layout import Layout, Run, Table

from ..memory.in_flight import DONE, Completion
from ..memory.pointer import pointer_to
from ..moves.instructions import Step
from .copies import Arithmetic, Copy, Side
from .host import engine
from .selection import move_now

ELEMENTS_AT_ONCE = 1 << 16  # bounds the memory that the offsets take

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


def start(copy: Copy, stream: Any) -> Completion:
    """Start a copy with an operation, whose sides are in one memory and stay where they are."""
    device = copy.target.first.device
    if device is None:
        engine.copy_now(copy)
        return DONE
    completion: Completion | None = device.combine(copy, stream)
    if completion is None:
        for call in through_the_host(copy, stream):
            call(Step(0))
    return completion or DONE


def through_the_host(copy: Copy, stream: Any) -> Iterator[Callable[[Step], None]]:
    """The calls that carry out a copy with arithmetic from its first byte, to be made in order.

    Each call writes either to the host or to the target, so one that is cut short can be repeated.
    """
    assert copy.arithmetic and copy.start == 0
    dtype, operation, factor = copy.arithmetic
    scaling, combining = Arithmetic(dtype, None, factor), Arithmetic(dtype, operation)
    values = np.empty(copy.stop, np.uint8)

    def fetch_values(step: Step) -> None:
        move_now(copy.source.layout, step.pointer(copy.source), values, True, stream)
        if factor is not None:
            engine.copy_now(Copy(_side(values), _side(values), 0, len(values), scaling))

    def fetch_and_combine(side: Side, cells: Bytes, combination: Copy, step: Step) -> None:
        move_now(side.layout, step.pointer(side), cells, True, stream)
        engine.copy_now(combination)

    def store(side: Side, results: Bytes, step: Step) -> None:
        move_now(side.layout, step.pointer(side), results, False, stream)

    yield fetch_values
    if operation is None:
        yield partial(store, copy.target, values)
        return

    size = dtype.itemsize
    for start in range(0, copy.stop, ELEMENTS_AT_ONCE * size):
        terms = values[start : start + ELEMENTS_AT_ONCE * size]
        offsets = copy.target.layout.locate(np.arange(start, start + len(terms), size))
        distinct, cell_of = np.unique(offsets, return_inverse=True)
        side = copy.target.within(*folding.table(distinct, Run(size)))
        cells = np.empty(len(distinct) * size, np.uint8)
        among_cells = _side(cells, Table(cell_of.astype(np.int64) * size, Run(size)))
        combination = Copy(among_cells, _side(terms), 0, len(terms), combining)
        yield partial(fetch_and_combine, side, cells, combination)
        yield partial(store, side, cells)


def _side(array: Bytes, layout: Layout | None = None) -> Side:
    return Side(layout or Run(len(array)), pointer_to(array))
