"""Flags that a stream writes and awaits."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t, uintptr_t

from ...moves.instructions cimport FAILED, FINISHED, Instruction, Step, zeroed
from ..gpu.timeline cimport GpuTimeline

from .errors import address_of

cdef enum:
    WAIT_32 = 1  # CUstreamBatchMemOpType
    WRITE_32 = 2
    WAIT_64 = 4
    MOST_OPERATIONS = 255  # of one call


cdef struct Operation:  # CUstreamBatchMemOpParams, whose flags of 0 await at least the value
    unsigned kind
    uint64_t address, value, flags, alias, padding


ctypedef int (*Submit)(uintptr_t stream, unsigned count, Operation *, unsigned flags) noexcept nogil


cdef class TimelineWithFlags(GpuTimeline):
    def signal(self, text, raised=(), awaited=(), captured=()):
        return Signal(self, text, raised, awaited, captured)


@cython.final
cdef class Signal(Instruction):
    """See `Timeline.signal`."""

    cdef Submit submit
    cdef Operation *operations  # the writes of counters, the waits for them, and the captured ones
    cdef Py_ssize_t writes, counters, count  # where each of those ends

    def __init__(self, GpuTimeline timeline, text, raised, awaited, captured):
        self.timeline = timeline
        self.text = text
        self.submit = <Submit><uintptr_t>address_of("cuStreamBatchMemOp")
        listed = [(WRITE_32, address, 0) for address in raised]
        self.writes = len(listed)
        listed += [(WAIT_64, address, 0) for address in awaited]
        self.counters = len(listed)
        listed += [(WAIT_64 if waits else WRITE_32, at, value) for waits, at, value in captured]
        self.count = len(listed)
        self.operations = <Operation *>zeroed(self.count, sizeof(Operation))
        for i, (kind, address, value) in enumerate(listed):
            self.operations[i] = Operation(kind, address, value, 0, 0, 0)

    def __dealloc__(self):
        PyMem_Free(self.operations)

    cdef int run(self, Step step) noexcept nogil:
        if step.captured:
            return self.queue(step, self.counters, self.count)
        cdef Py_ssize_t i
        # A counter is within one of the step's number, and only a wait for 32 bits wraps around.
        cdef bint may_wrap = step.number == 0 or step.number == UINT32_MAX
        for i in range(self.counters):
            self.operations[i].value = step.number
            if i >= self.writes:
                self.operations[i].kind = WAIT_32 if may_wrap else WAIT_64
        if self.counters > self.writes:
            step.awaited = step.number
        if self.queue(step, 0, self.counters) == FAILED:
            return FAILED
        if self.writes:
            step.raised = step.number
        return FINISHED

    cdef int queue(self, Step step, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef int status
        cdef unsigned count
        while start < stop:
            if (<GpuTimeline>self.timeline).make_room(step) == FAILED:
                return FAILED
            count = min(stop - start, <Py_ssize_t>MOST_OPERATIONS)
            status = self.submit(self.timeline.stream, count, self.operations + start, 0)
            if status:
                return (<GpuTimeline>self.timeline).fail(step, status)
            start += count
        return FINISHED
