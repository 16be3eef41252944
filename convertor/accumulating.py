"""An unpack that combines each packed element with the one that is already there."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from datatypes.folding import Placed
from datatypes.layout import Run

from . import moving
from .memcpy import combining
from .memcpy.module import DONE, Completion, Move, Strand
from .memcpy.selection import allowed_modules, select
from .memory import Pointer
from .operations import Operation, dtype_for
from .region import Region, check_numbers, check_writable, strand_of


class Accumulator:
    """A message and an operation, checked against each other."""

    def __init__(self, region: Region, operation: Operation) -> None:
        check_writable(region, repeats=True)
        self._region, self._operation = region, operation
        self._strands = list(_strands(region, operation, 0))

    def start(self, packed: Pointer, nbytes: int, stream: Any) -> Completion:
        """Combine the whole elements among the first `nbytes` of the message."""
        first, layout = self._region._first, self._region._layout
        move = Move(layout, first, packed, 0, nbytes, False, stream)
        move.fix_stream()
        if allowed := allowed_modules(None):
            select(move, allowed)  # the arithmetic is no module's, but the choice must hold
        if nbytes and (packed.device is not first.device or moving.aliased(move)):
            return moving.through_scratch(move, self._combine)
        return self._combine(move)

    def _combine(self, move: Move) -> Completion:
        completion = DONE
        for whole in self._strands:
            part = replace(whole, count=_count_within(whole, move.nbytes))
            if part.count:
                completion = combining.start(part, move.packed, self._operation, move.stream)
        return completion


def _strands(region: Region, operation: Operation, position: int) -> Iterator[Strand]:
    """The region's elements by type, where its packed bytes begin at `position`."""
    elements = region._elements()
    # A strand is one launch on a device with flat addresses. Any other must lie in one array.
    device = region._first.device
    if region._parts and (len(elements) > 1 or not (device and device.flat)):
        for part in region._parts:
            yield from _strands(part, operation, position)
            position += part.size
        return
    for element in sorted(elements):
        dtype = dtype_for(operation, element)
        first, layout, where = region._first, region._layout, Placed(0, Run(region.size))
        if len(elements) == 1:
            check_numbers(region, dtype.itemsize)
        elif region.size:
            first, layout, where = strand_of(region, frozenset([element]))
        yield Strand(dtype, layout.size // dtype.itemsize, first, layout, where.shifted(position))


def _count_within(whole: Strand, nbytes: int) -> int:
    (offset, where), size = whole.where, whole.dtype.itemsize
    if offset + where.reach.high <= nbytes:
        return whole.count

    def is_cut(i: int) -> bool:
        return bool(offset + where.locate(np.array([i * size]))[0] + size > nbytes)

    return bisect_left(range(whole.count), True, key=is_cut)
