from ..messages.region cimport Region
from ..moves.move cimport Move


cdef class Accumulator:
    cdef Region region
    cdef object operation
    cdef object dtype  # of the elements, if there is one type of them and no `concat`; or None
    cdef list by_type  # the `Elements`, where the dtype is not enough

    cdef start(self, Move move, list allowed)
    cpdef combine(self, Move move)


cdef Accumulator new_accumulator(Region region, operation)
