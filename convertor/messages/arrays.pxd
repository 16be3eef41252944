# A dtype is any object here, or each extension that has a `Region` would compile NumPy's headers.

from libc.stdint cimport int64_t, uint64_t

from ..memory.pointer cimport Pointer
from ..moves.program cimport Program


cdef enum:
    MOST_AXES = 64  # NumPy's limit


cdef struct Axes:
    int rank
    Py_ssize_t shape[MOST_AXES]
    Py_ssize_t strides[MOST_AXES]


cdef class View:
    cdef Program program
    cdef int64_t offset, block, item_size
    cdef bint in_order, permuted
    cdef object dtype, datatype, element
    cdef tuple recipe
    cdef uint64_t key  # its dtype, order and rank, for the cache
    cdef bytes axes  # and its shape and strides

    cdef compile(self, const Axes *axes, dtype, order)


cdef View view_of(source, order, name, Pointer first)
cdef View cached(const Axes *axes, array_dtype, order)
cdef read_array(source, name, Pointer first, Axes *axes)
cdef int64_t block_size(const Axes *axes, int64_t item_size, bint is_c) noexcept
cdef bint is_cupys(source) except -1
cdef bint has_mask(source) except -1
cpdef refuse_mask(source, name)
cdef tuple as_tuple(const Py_ssize_t *numbers, int count)
