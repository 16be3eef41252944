"""An unpack that combines each packed element with the one that is already there."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..memcpy import combining
from ..memcpy.module import Module, Move
from ..memcpy.operations import BITS, Elements, Operation, as_operation, dtype_for
from ..memcpy.selection import aliased, bounced, select
from ..memory.in_flight import DONE, Completion
from ..memory.pointer import Pointer
from ..messages.region import Region, check_numbers, check_writable, elements_of


class Accumulator:
    """A message and an operation, checked against each other."""

    def __init__(self, region: Region, operation: Operation) -> None:
        if operation.kinds != BITS:
            check_numbers(region)
        self._operation, self._by_type = operation, list(_by_type(region, operation, 0))

    def start(self, move: Move, allowed: list[Module] | None) -> Completion:
        """Combine the whole elements among the first `nbytes` of the message."""
        move.fix_stream()
        if allowed:
            select(move, allowed)  # the arithmetic is no module's, but the choice must hold
        if move.nbytes and (move.packed.device is not move.user.device or aliased(move)):
            completion = bounced(move, self._combine)
            return DONE if move.blocking else completion  # the host's bytes have been read
        return self._combine(move)

    def calls(self, packed: Pointer, stream: Any) -> Iterator[combining.Call]:
        """See `combining.calls`. `packed` has all the bytes, where a device can reach them."""
        for whole in self._by_type:
            yield from combining.calls(whole, packed, self._operation, stream)

    def _combine(self, move: Move) -> Completion:
        completion = DONE
        for whole in self._by_type:
            if number := _count_within(whole, move.nbytes):
                part = whole._replace(number=number)
                completion = combining.start(part, move.packed, self._operation, move.stream)
        return completion


def checked_operation(op: Any, target: Region | None = None) -> Operation | None:
    """`as_operation`. It also raises all that an unpack into `target` with it would."""
    operation = as_operation(op)
    if target is not None:
        check_writable(target, operation is not None)
        if operation:
            Accumulator(target, operation)
    return operation


def _by_type(region: Region, operation: Operation, position: int) -> Iterator[Elements]:
    """The region's elements by type, where its packed bytes begin at `position`."""
    names, device = region._elements(), region._first.device
    # Those of one type are one launch on a device with flat addresses. Elsewhere, one array's are.
    if region._parts and (len(names) > 1 or not (device and device.flat)):
        for part in region._parts:
            yield from _by_type(part, operation, position)
            position += part.size
        return
    dtypes = {name: dtype_for(operation, name) for name in sorted(names)}
    groups = {name: {name} for name in dtypes if region.size}
    for name, found in elements_of(region, groups, lambda name: dtypes[name].itemsize).items():
        (first, layout, where), dtype = found, dtypes[name]
        yield Elements(dtype, layout.size // dtype.itemsize, first, layout, where.shifted(position))


def _count_within(whole: Elements, nbytes: int) -> int:
    (offset, where), size = whole.where, whole.dtype.itemsize
    if offset + where.reach.high <= nbytes:
        return whole.number

    def is_cut(i: int) -> bool:
        return bool(offset + where.locate(np.array([i * size]))[0] + size > nbytes)

    return bisect_left(range(whole.number), True, key=is_cut)
