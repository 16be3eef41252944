cimport cython
from libc.stdint cimport int64_t

from convertor.messages.grouping cimport Grouping

from ..plans.reading cimport Reading
from .asking cimport Asker


@cython.final
cdef class Manifest:
    cdef Asker asker
    cdef readonly tuple arrays  # as the program has them, but without labels
    cdef readonly Reading reading  # of those
    cdef list rows  # each array as `Rows`
    cdef readonly int64_t length  # the number of their rows
    cdef Grouping grouping
    cdef readonly list departures  # the parcels of rows that this rank sends, by rank
    cdef readonly list arrivals  # and those that it gets, as rows of all that come
    cdef readonly int64_t count  # of all those rows
    cdef readonly bint is_on_devices  # each rank has all its arrays on one
    cdef str call
    cdef bint from_shapes

    cpdef read(self, str call, tuple arrays, bint from_shapes)
    cpdef group(self, destinations, rows, bint drop, bint in_place)
    cdef take(self, tuple arrays)
    cdef sole_device(self)
    cdef int64_t digest(self) except 0
    cdef bint tell_all(self, int64_t digest) except -1
    cdef bint tell_peers(self, int64_t digest) except -1
    cdef add_arrival(self, int rank, int64_t count)
    cdef reconcile(self, failure)
    cdef adopt(self, list kinds)
