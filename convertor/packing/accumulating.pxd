from ..memcpy.module cimport Move
from ..messages.region cimport Region


cdef class Accumulator:
    cdef Region region
    cdef object operation
    # That of the elements, if there is one type of them, in a host message without parts or in a
    # `take` by indices on a device. Otherwise it is None.
    cdef object dtype
    cdef list by_type  # the `Elements`, where the dtype is not enough

    cdef start(self, Move move, list allowed)
    cpdef combine(self, Move move)


cdef Accumulator new_accumulator(Region region, operation)
