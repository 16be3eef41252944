from libc.stdint cimport int64_t


cdef class Traits:
    cdef int64_t size, extent, true_lb, true_extent
    cdef bint is_predefined
    cdef object substitute  # a type with the same bytes, where this MPI would mishandle this one
    cdef object handle, converted

    cdef datatype(self)
    cdef bint is_run(self, int64_t count) except -1


cdef Traits traits_of(datatype)
cpdef sound_type(datatype)
cpdef with_sound_types(message)
cdef bint has_longs(message) except -1
