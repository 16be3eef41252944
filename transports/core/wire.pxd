from libc.stdint cimport int64_t


cdef class Unit:
    cdef readonly object datatype
    cdef readonly int64_t size
    cdef object element, own
    cdef bint gaps, untyped


cpdef Unit unit_of(element)
