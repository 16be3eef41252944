from libc.stdint cimport int64_t

from .pointer cimport Pointer


cdef class Pool:
    cdef public object allocate
    cdef object device, producer
    cdef list shelves
    cdef int largest

    cpdef Pointer lease(self, int64_t nbytes)


cpdef Pointer scratch(device, int64_t nbytes)
