cimport cython
from libc.stdint cimport int64_t

from ..core.argument cimport Argument, Options
from .payload cimport Fields
from .peers cimport Peers


cdef class Matched:
    cdef readonly object status, message
    cdef readonly bytes data
    cdef readonly int source, tag


cdef class Channel:
    cdef readonly object comm
    cdef readonly Peers peers
    cdef object duplicating
    cdef cython.pymutex lock  # or a probe could take what a receive is about to ask MPI for
    cdef list queue
    cdef dict ranks
    cdef int64_t size, smallest
    cdef Channel second
    cdef bint is_freed

    cdef Channel for_collectives(self)
    cdef peer_of(self, rank)
    cdef check(self, rank, tag, bint receiving)
    cdef depart(self, Argument argument, Options options, dest, tag, bint blocks=*)
    cdef Py_ssize_t find(self, int source, int tag) except -2
    cdef Matched take(self, source, tag)
    cdef Matched match(self, source, tag, status)
    cdef reveal(self, Matched matched)
    cdef Matched first_object(self, source, tag)
    cdef put_back(self, Fields *fields)


cpdef Channel channel_of(comm)
