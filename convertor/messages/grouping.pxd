cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Grouping:
    cdef readonly list groups  # each key that occurs, with its rows in order
    cdef readonly object leavers  # in place: the rows of other keys than `home`, in order

    cdef int64_t size, home
    cdef bint drop, in_place
    cdef object rows
    cdef object fillers  # the last stayers, or the `Leavers` that find those when they are needed

    cpdef last_stayers(self, int64_t most)
    cdef sort(self, keys, name, int64_t count, gpu)
    cdef sort_one_key(self, key, name, int64_t count)
    cdef bint sort_on_host(self, keys) except -1
    cdef upload(self, gpu)
    cdef refuse(self, keys, name)
