cimport cython
from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from ..moves.move cimport Module, RowMove
from .arrays cimport Axes, View
from .region cimport Region


@cython.final
@cython.no_gc
cdef class Rows:
    cdef Pointer first  # the array's element 0
    cdef View entry  # one row
    cdef int64_t length, stride  # of its first axis

    cdef Rows at(self, Pointer first)
    cdef Region take(self, listed, int64_t start, int64_t stop)
    cdef bint move(
        self, Module module, listed, int64_t start, int64_t stop, RowMove *move
    ) except -1
    cdef Pointer block(self, int64_t start)
    cdef Region region(self, chosen, int64_t offset, int64_t length)


cdef Rows new_rows(Pointer first, const Axes *axes, dtype)
cdef Module module_for_rows()
