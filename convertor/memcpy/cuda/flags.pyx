"""Flags in pinned memory that a stream writes and awaits."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t, uintptr_t

from ..gpu.backlog cimport make_room

from functools import cache

from cuda.bindings import driver

from ..gpu.timeline import Timeline
from .errors import checked

cdef enum:
    WAIT_32 = 1  # CUstreamBatchMemOpType
    WRITE_32 = 2
    WAIT_64 = 4
    MOST_OPERATIONS = 255  # of one call


cdef struct Operation:  # CUstreamBatchMemOpParams, whose flags of 0 await at least the value
    unsigned kind
    uint64_t address, value, flags, alias, padding


ctypedef int (*Submit)(uintptr_t stream, unsigned count, Operation *, unsigned flags) noexcept nogil


class TimelineWithFlags(Timeline):
    def writing(self, addresses, values=None):
        return Operations(self, WRITE_32, addresses, values)

    def awaiting(self, addresses, values=None):
        return Operations(self, WAIT_64, addresses, values)


@cache
def submission():
    """cuStreamBatchMemOp. cuda-bindings would convert the operations anew for each call."""
    return int(checked(*driver.cuGetProcAddress(b"cuStreamBatchMemOp", 12000, 0))[0])


@cython.final
cdef class Operations:
    """Writes of flags, or waits for them. Those without `values` take that of each call."""

    cdef object timeline
    cdef Submit submit
    cdef Operation *operations
    cdef Py_ssize_t count
    cdef unsigned kind
    cdef bint fixed

    def __init__(self, timeline, unsigned kind, addresses, values):
        self.timeline, self.submit = timeline, <Submit><uintptr_t>submission()
        self.operations = <Operation *>PyMem_Calloc(len(addresses), sizeof(Operation))
        if not self.operations:
            raise MemoryError
        self.count, self.kind, self.fixed = len(addresses), kind, values is not None
        for i, address in enumerate(addresses):
            self.operations[i] = Operation(kind, address, values[i] if self.fixed else 0, 0, 0, 0)

    def __dealloc__(self):
        PyMem_Free(self.operations)

    def __call__(self, uint32_t value):
        cdef Py_ssize_t i
        cdef int error
        cdef uintptr_t stream = self.timeline.stream
        cdef bint may_wrap = value in (0, UINT32_MAX)  # a counter is within one of the value
        cdef unsigned kind = WAIT_32 if may_wrap and self.kind == WAIT_64 else self.kind
        for i in range(0 if self.fixed else self.count):
            self.operations[i].kind, self.operations[i].value = kind, value
        for i in range(0, self.count, MOST_OPERATIONS):
            make_room(self.timeline.gpu, stream)
            with nogil:
                error = self.submit(
                    stream, min(self.count - i, MOST_OPERATIONS), self.operations + i, 0
                )
            if error:
                checked(error)
