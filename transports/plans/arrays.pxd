cimport cython
from libc.stdint cimport int64_t

from convertor.memcpy.instructions cimport Step

from .spans cimport Spans


@cython.final
cdef class Arrays:
    cdef readonly Step step  # whose bases are the arrays
    cdef list arrays  # a `Place` for each
    cdef list fixed  # and for each part that lies in none
    cdef Py_ssize_t count  # of the arrays
    cdef void **addresses  # of each array's element 0, now
    cdef int64_t *origins  # and at first
    cdef char *is_on_gpu
    cdef Spans spans  # of the arrays, when they were last sorted
    cdef dict owners  # by an `Owner` and whether its piece is fixed: whether a step writes that
    cdef dict watched  # see `pointers_on`
    cdef dict judged  # whether two places meet, by their numbers and distance
    cdef set tied  # pairs of arrays that share a piece, so they can only move together
    cdef bint is_bound  # to other arrays

    cdef bind(self, tuple given)
    cdef unbind(self)
    cdef check(self, bint writes)
    cdef int64_t shift_to(self, void *const *addresses) noexcept nogil
    cdef list in_use(self)

    cdef move_to(self, tuple given)
    cdef sort_spans(self)
    cdef check_overlaps(self)
    cdef check_apart(self, Py_ssize_t i, Py_ssize_t j)
    cdef list homes_of(self, region)
