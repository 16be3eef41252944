"""Ranges of addresses, sorted so that those which overlap another range are found at once."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdlib cimport qsort

from convertor.moves.instructions cimport zeroed


@cython.final
cdef class Spans:
    """Its user fills in `spans`, and sorts them. `below` and `next_above` then go through some."""

    def __cinit__(self, Py_ssize_t count):
        self.spans = <Span *>zeroed(count, sizeof(Span))
        self.count = count

    def __dealloc__(self):
        PyMem_Free(self.spans)

    cdef void sort(self) noexcept nogil:
        cdef Py_ssize_t i
        qsort(self.spans, self.count, sizeof(Span), compare)
        for i in range(self.count):
            self.spans[i].reach = max(self.spans[i].high, self.spans[i - 1].reach if i else 0)

    cdef Py_ssize_t below(self, int64_t high) noexcept:
        """How many begin below an address."""
        cdef Py_ssize_t least = 0, most = self.count, middle
        while least < most:
            middle = (least + most) // 2
            if self.spans[middle].low < high:
                least = middle + 1
            else:
                most = middle
        return least

    cdef Py_ssize_t next_above(self, int64_t low, Py_ssize_t *at) noexcept:
        """The number of the last one before `at` that ends above an address, or -1. `at` moves."""
        while at[0] > 0 and self.spans[at[0] - 1].reach > low:
            at[0] -= 1
            if self.spans[at[0]].high > low:
                return self.spans[at[0]].number
        return -1


cdef int compare(const void *one, const void *other) noexcept nogil:
    cdef int64_t first = (<const Span *>one).low, second = (<const Span *>other).low
    return (first > second) - (first < second)
