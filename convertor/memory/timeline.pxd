from libc.stdint cimport uintptr_t


cdef class Timeline:
    cdef readonly uintptr_t stream  # while it is open
    cdef readonly bint capturing  # whether a graph captures that stream

    cdef bint resume(self, uintptr_t stream) noexcept nogil
