from libc.stdint cimport int64_t

from .pointer cimport Pointer


cdef class Pool:
    cdef public object allocate
    cdef object device, producer, release
    cdef list shelves
    cdef int largest
    cdef public int64_t idle_seconds
    cdef int64_t trimmed, leased  # when it last was, in seconds
    cdef int64_t recent, peak  # the largest new block since the last trim, and the last release
    cdef object __weakref__

    cpdef Pointer lease(self, int64_t nbytes)
    cdef new_block(self, int64_t nbytes)
    cdef inline bint is_due(self, int64_t now) noexcept
    cdef trim(self)


cpdef trim_pools()
cpdef Pointer scratch(device, int64_t nbytes)
