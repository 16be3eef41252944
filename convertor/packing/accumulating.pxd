from ..memcpy.module cimport Move
from ..messages.region cimport Region


cdef class Accumulator:
    cdef str operation
    cdef object dtype  # of a host message that has one type of element and no parts; or None
    cdef list by_type  # the `Elements` of any other message

    cdef start(self, Move move, list allowed)
    cpdef combine(self, Move move)


cdef Accumulator new_accumulator(Region region, operation)
