from libc.stdint cimport uintptr_t

from ...memory.pool cimport Pool
from ...moves.move cimport Move


cdef struct Caller:  # its device or context, and whether that is another context on this device
    uintptr_t context
    bint foreign


cdef struct Grid:  # a kernel, and how many threads run it
    uintptr_t function
    unsigned blocks, slabs, threads


cdef class Launcher:
    cdef readonly object index
    cdef public Pool _scratch, _pinned
    cdef int late  # how many awaited kernels in a row have been
    cdef public int copies  # how many more awaited packs are offered to a copy engine
    cdef int copies_when_late

    cpdef Caller enter(self) except *
    cpdef leave(self, Caller caller)
    cpdef ordered(self, list pointers, Move like, work)
    cdef in_order(self, list pointers, Move like, work, bint foreign)
    cdef int submit(self, const Grid *grid, void **parameters, uintptr_t stream) noexcept nogil
    cdef bint is_ready(self, uintptr_t stream) noexcept nogil
