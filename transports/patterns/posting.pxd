cimport cython
from libc.stdint cimport int64_t

from ..node.library cimport Handle


cdef struct Message:
    int64_t address
    int nbytes, rank
    bint is_sent, is_active
    Handle request


@cython.final
@cython.no_gc
cdef class Posting:
    cdef Handle comm
    cdef int tag
    cdef list kept  # the communicator's owner, and the memory of the messages
    cdef Message *messages
    cdef Py_ssize_t count, posted  # of those

    cdef add(self, int64_t address, int64_t nbytes, int rank, bint is_sent)
    cdef post(self)
    cdef bint test(self) except -1
    cdef abandon(self, bint cancels)
    cdef int post_rest(self) noexcept nogil
    cdef int test_rest(self, bint *are_complete) noexcept nogil
