"""A message in external32, MPI's portable representation."""

from libc.stdint cimport int64_t

from ..memcpy.selection cimport aliased, select
from ..messages.region cimport Region
from ..moves.move cimport Module, Move
from .packer cimport Packer

from bisect import bisect_right
from functools import partial
from itertools import accumulate

from ..memcpy.host import Host, engine
from ..memcpy.selection import bounced
from ..memory.in_flight import DONE
from .by_width import ByWidth


cdef class External(Packer):
    """A packer whose moves count in external bytes."""

    cdef list parts, starts

    cdef prepare(self, Region region, bint writable, op, memcpy):
        Packer.prepare(self, region, writable, op, memcpy)
        self.parts = [Part(part) for part in region._parts or [region] if part.size]
        self.starts = [0, *accumulate([(<Part>part).by_width.size for part in self.parts])]
        self.nbytes = self.starts[-1]

    cdef start(self, Move move):
        if move.nbytes == 0:
            return DONE
        cdef Module module = select(move, self.allowed)
        move.fix_stream()
        if move.user.device is not None or move.packed.device is not None:
            module = None  # each step then chooses its own
        if aliased(move):  # read all before writing any
            return bounced(move, partial(self.start_apart, module))
        return self.start_apart(module, move)

    cpdef start_apart(self, Module module, Move move):
        cdef int64_t begin, end, start = move.start, stop = move.start + move.nbytes
        cdef Py_ssize_t number = bisect_right(self.starts, start) - 1 if start else 0
        cdef Move fragment
        completion = DONE
        while start < stop:
            begin, end = self.starts[number], min(stop, <int64_t>self.starts[number + 1])
            fragment = move.within(start, end)
            fragment.start -= begin
            started = (<Part>self.parts[number]).start(fragment, module)
            completion = completion if started is DONE else started  # they are on one stream
            start, number = end, number + 1
        return completion


cdef class Part:
    """A message in one buffer. The host engine converts whole periods, and `ByWidth` the rest."""

    cdef Region region
    cdef object by_width, conversion
    cdef int64_t period

    def __init__(self, Region region):
        self.region, self.by_width = region, ByWidth(region)
        if region._first.device is None and (pattern := self.by_width.pattern()) is not None:
            self.conversion = engine.Conversion(pattern)
            self.period = self.conversion.period

    cdef start(self, Move fragment, Module module):
        fragment.program, fragment.user = self.region._program, self.region._first
        cdef int64_t begin, end, start = fragment.start, stop = fragment.start + fragment.nbytes
        if self.conversion is not None and type(module) is Host:
            begin, end = start + -start % self.period, stop - stop % self.period
            if begin < end and self.conversion.convert(fragment.within(begin, end)):
                if start < begin:
                    self.by_width.start(fragment, start, begin, module)
                return self.by_width.start(fragment, end, stop, module) if end < stop else DONE
        return self.by_width.start(fragment, start, stop, module)
