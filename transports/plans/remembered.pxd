cimport cython
from libc.stdint cimport int64_t

from .table cimport Table


@cython.final
cdef class Entry:
    cdef Py_hash_t digest  # of its key
    cdef bint is_repeated  # that key has been asked for more than once
    cdef bint is_listed  # no later plan has taken its number
    cdef int64_t last_asked  # by its communicator's clock
    # A weak one to the table's channel. The collector ends it when it finds the plan in a cycle,
    # since it then finalises all that the table holds along with the plan.
    cdef object reference

    # While it is idle:
    cdef Table table
    cdef double idle_since

    cdef bint keep(self, Table table) except -1
    cdef forget(self)
    cdef give_back(self)


@cython.final
cdef class Entries:
    cdef list entries
    cdef int64_t clock  # the number of plans that have been asked for

    cdef tuple agreed(self, comm, key, arrays)
    cdef make_way(self)
    cdef Entry add(self, Table table)
