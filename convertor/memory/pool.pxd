from libc.stdint cimport int64_t

from .pointer cimport Pointer


cdef class Pool:
    cdef public object allocate
    cdef object device, producer
    cdef list shelves
    cdef int largest
    cdef public int64_t idle_seconds
    cdef int64_t trimmed
    cdef object __weakref__

    cpdef Pointer lease(self, int64_t nbytes)
    cdef new_block(self, int64_t nbytes)
    cdef trim(self)


cpdef Pointer scratch(device, int64_t nbytes)
