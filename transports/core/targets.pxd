from libc.stdint cimport int64_t

from .argument cimport Argument


cdef class Items:
    cdef object datatype, packed
    cdef int64_t size, packed_size
    cdef bint is_split


cdef class Target:
    cdef object displacement
    cdef int64_t count
    cdef Items items
    cdef bint is_view


cdef bint is_plain(target) except -1
cdef Target target_of(win, given, message, Argument origin, op)
