from libc.stdint cimport int64_t

from ..memcpy.program cimport Piece, Program
from ..memory.pointer cimport Pointer


cdef class View:
    cdef Program program
    cdef int64_t offset, block
    cdef bint in_order, permuted
    cdef object dtype, element
    cdef tuple recipe


cdef View view_of(source, order, name, Piece piece)
cdef View view_with(tuple shape, tuple strides, dtype, order)
cdef tuple read_array(source, name)
