cimport cython
from libc.stdint cimport int64_t


cdef class Owner:
    cdef object source
    cdef int64_t address, nbytes

    cdef bint has_moved(self) except -1
    cpdef check(self)
    cpdef note_write(self)


@cython.final
cdef class Tensor(Owner):
    cdef object storage
    cdef object base  # of a view, or None
    cdef int64_t base_address
