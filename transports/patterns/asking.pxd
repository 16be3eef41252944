cimport cython

from ..node.library cimport Handle
from ..plans.reading cimport Reading
from ..plans.remembered cimport Entries


@cython.final
cdef class Asker:
    cdef readonly object context
    cdef object comm  # the context's
    cdef Handle handle  # of that
    cdef int rank, size
    cdef list dispatchers  # the context's
    cdef Entries entries

    cdef wait_for_dispatched(self)
    cdef plan(self, tuple source, tuple values, arrays, Reading reading, stream, make, call)


cpdef Asker asker_of(comm)
cpdef options_of(comm)
cpdef connected(Asker asker, options)
