cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Grouping:
    cdef readonly list groups  # each key that occurs, with its rows in order
    cdef readonly object leavers  # in place: the rows of other keys than `home`, in order
    cdef readonly object fillers  # in place: as many of home's rows, or all, from the last one down

    cdef int64_t size, home
    cdef bint drop, in_place
    cdef object rows

    cdef sort(self, keys, name, int64_t count, gpu)
    cdef sort_one_key(self, key, name, int64_t count)
    cdef bint sort_on_host(self, keys, bint in_runs) except -1
    cdef upload(self, gpu)
    cdef refuse(self, keys, name)
