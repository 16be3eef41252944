from libc.stdint cimport int64_t


cdef class Unit:
    cdef readonly object datatype
    cdef readonly int64_t size
    cdef object element, own
    cdef readonly bint exists, is_basic
    cdef bint gaps, untyped
    cdef int mark_width


cpdef Unit unit_of(element)
