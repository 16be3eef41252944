from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer
from convertor.moves.instructions cimport Step

from .reading cimport Reading


cdef class Arrays:
    cdef readonly Step step  # whose bases are the arrays
    cdef readonly Reading own  # None while the plan is only remembered
    cdef Reading now  # those of this step
    cdef Py_ssize_t count
    cdef bint takes_any_strides
    cdef bint are_named  # by every step, since the plan keeps none
    cdef list firsts  # for each array, a pointer that is aimed at the one of each step
    cdef void **addresses  # of each array's element 0, now
    cdef char *is_written
    cdef char *is_on_gpu
    cdef dict owners  # by an `Owner` and whether its memory is no array's: whether a step writes it
    cdef bint has_owners
    cdef dict watched  # see `pointers_on`

    cdef adopt(self, Reading own)
    cdef let_go(self)
    cdef bind(self, Reading other)
    cdef unbind(self)
    cdef check(self, bint writes, bint is_fresh=*)
    cdef int64_t shift_to(self, void *const *addresses, const int64_t *origins) noexcept nogil
    cdef list in_use(self)
    cdef bint is_plain(self) noexcept nogil
    cdef bint are_independent(self) noexcept
    cdef unnamed_error(self)

    cpdef check_like(self, Reading other)
    cdef aim_at(self, Reading arrays)
    cdef watch(self, Pointer pointer, bint is_fixed, bint is_written)
    cdef check_writable(self, Reading arrays)
    cdef check_strides(self, Reading other)


cdef class NamedArrays(Arrays):
    pass
