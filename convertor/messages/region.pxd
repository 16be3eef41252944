from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from ..moves.program cimport Program
from .arrays cimport View


cdef class Region:
    cdef readonly Pointer _first
    cdef readonly Program _program
    cdef readonly object _element
    cdef readonly tuple _recipe
    cdef readonly int64_t _origin
    cdef object item, stored
    cdef object __weakref__

    cdef assign(self, Region other)
    cdef View become(self, source, order, name)
    cdef make(self, Pointer origin, tuple recipe, item)


cpdef check_writable(Region region, bint repeats=*)
cpdef check_numbers(Region region)
cdef Region with_padding(Region records, datatype)
cdef Region items_in(Region memory, View view, datatype, count, offset)
