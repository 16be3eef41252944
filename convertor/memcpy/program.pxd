from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer


cdef class Program:
    cdef readonly int64_t size, low, high
    cdef readonly bint contiguous, doubles_up
    cdef object built
    cdef object on_host, on_device

    cdef build(self)


cdef class Piece:
    cdef readonly Pointer _first
    cdef readonly Program _program


cdef class Joined(Program):
    cdef readonly tuple pieces
    cdef list starts

    cdef Pointer join(self, tuple pieces)
    cdef Py_ssize_t piece_at(self, int64_t position, int64_t *begin) except -1


cdef class Gather(Program):
    cdef object table
    cdef int64_t lowest, highest
    cdef Program entry
    cdef tuple shape, strides


cpdef bint lies_among(Pointer first, Program program, int64_t address, int64_t nbytes) noexcept
cpdef tuple pieces_of(Pointer pointer)
