cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Pointer:
    cdef public object owner, device, producer
    cdef public int64_t address
    cdef public bint readonly
    cdef object guard
    cdef public list owners  # those that each move must consult, or None

    cdef Pointer shifted(self, int64_t nbytes)
    cdef void assign(self, Pointer other) noexcept
    cdef aim_at(self, array)
    cpdef hold(self, source)
    cpdef check(self, bint writes=*)
    cdef note_write(self)


cdef Pointer new_pointer(owner, int64_t address, device, bint readonly, producer)
cpdef Pointer pointer_to(array)
cpdef list lineage(source)
cpdef lent_bytes(Pointer pointer, int64_t nbytes)
cpdef host_bytes(Pointer pointer, int64_t nbytes)
