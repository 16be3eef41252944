cimport cython
from libc.stdint cimport int64_t


cdef struct Span:
    int64_t low, high
    int64_t reach  # the highest `high` of this one and all before it
    Py_ssize_t number


@cython.final
cdef class Spans:
    cdef Span *spans
    cdef Py_ssize_t count

    cdef void sort(self) noexcept nogil
    cdef Py_ssize_t below(self, int64_t high) noexcept
    cdef Py_ssize_t next_above(self, int64_t low, Py_ssize_t *at) noexcept
