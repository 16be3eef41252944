"""An unpack that combines each packed element with the one that is already there."""

from libc.stdint cimport int64_t

from ..memcpy.selection cimport aliased, select
from ..messages.region cimport check_numbers, check_writable
from ..moves.program cimport DeviceGather, Gather, Joined, Program

from bisect import bisect_left

import numpy as np

from datatypes.layout import run_divisor

from ..memcpy import combining
from ..memcpy.copies import Arithmetic, Copy, Side
from ..memcpy.host import engine
from ..memcpy.operations import BITS, Elements, as_operation, dtype_for
from ..memcpy.selection import bounced
from ..memory import in_flight
from ..messages.region import elements_of

cdef object DONE = in_flight.DONE


cdef class Accumulator:
    """A message and an operation, checked against each other."""

    cdef start(self, Move move, list allowed):
        """Combine the whole elements among the first `nbytes` of the message."""
        move.fix_stream()
        if allowed:
            select(move, allowed)  # the arithmetic is no module's, but the choice must hold
        if self.dtype is not None and move.user.device is not None and not aliased(move):
            arithmetic = Arithmetic(self.dtype, self.operation.name)
            if (completion := move.user.device.combine_whole(move, arithmetic)) is not None:
                return completion
        if move.nbytes and (move.packed.device is not move.user.device or aliased(move)):
            completion = bounced(move, self.combine)
            return DONE if move.blocking else completion  # the host's bytes have been read
        return self.combine(move)

    cpdef combine(self, Move move):
        """`start`, where the packed bytes are in the message's memory, and apart from it."""
        if self.dtype is not None and move.user.device is None:
            move.nbytes -= move.nbytes % <int64_t>self.dtype.itemsize
            engine.combine(move, self.operation.name, self.dtype)
            return DONE
        if self.by_type is None:
            self.by_type = elements_by_type(self.region, self.operation)
        completion = DONE
        for elements in self.by_type:
            if nbytes := bytes_within(elements, move.nbytes):
                dtype, first, layout, (offset, where) = elements
                sides = Side(layout, first), Side(where, move.packed + offset)
                copy = Copy(*sides, 0, nbytes, Arithmetic(dtype, self.operation.name))
                completion = combining.start(copy, move.stream)
        return completion


cdef Accumulator new_accumulator(Region region, operation):
    cdef Accumulator accumulator = Accumulator.__new__(Accumulator)
    cdef Program program = region._program
    accumulator.region = region
    accumulator.operation = operation
    if operation.kinds != BITS:
        check_numbers(region)
    if type(program) is not Joined and region._element is not None:
        dtype = dtype_for(operation, region._element)
        if type(program) is Gather:  # whose own layout would take time to fold
            program = (<Gather>program).entry
        elif type(program) is DeviceGather:
            program = (<DeviceGather>program).entry
        if program.layout.compiled(run_divisor) % dtype.itemsize == 0:
            accumulator.dtype = dtype
            return accumulator
    accumulator.by_type = elements_by_type(region, operation)
    return accumulator


def checked_operation(op, Region target=None):
    """`as_operation`. It also raises all that an unpack into `target` with it would."""
    operation = as_operation(op)
    if target is not None:
        check_writable(target, operation is not None)
        if operation:
            new_accumulator(target, operation)
    return operation


def elements_by_type(Region region, operation, position=0):
    """The region's `Elements` of each type, where its packed bytes begin at `position`."""
    names, device, found = region._elements(), region._first.device, []
    # Those of one type are one launch on a device with flat addresses. Elsewhere, one array's are.
    if region._parts and (len(names) > 1 or not (device and device.flat)):
        for part in region._parts:
            found += elements_by_type(part, operation, position)
            position += part.size
        return found
    dtypes = {name: dtype_for(operation, name) for name in sorted(names)}
    groups = {name: {name} for name in dtypes if region.size}
    places = elements_of(region, groups, lambda name: dtypes[name].itemsize)
    for name, (first, layout, where) in places.items():
        found.append(Elements(dtypes[name], first, layout, where.shifted(position)))
    return found


def bytes_within(elements, nbytes):
    """The size of those elements that lie whole among the message's first packed bytes."""
    (offset, where), size = elements.where, elements.dtype.itemsize
    if offset + where.reach.high <= nbytes:
        return where.size

    def is_cut(position):
        return offset + where.locate(np.array([position]))[0] + size > nbytes

    return size * bisect_left(range(0, where.size, size), True, key=is_cut)
