from libc.stdint cimport uint32_t


cdef class Step:
    cdef readonly uint32_t number, raised, awaited
    cdef int slot
    cdef bint captured, waits


cdef class Action:
    cdef object timeline

    cdef bint run(self, Step step) except -1
