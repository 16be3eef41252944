from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer


cdef class Program:
    cdef readonly int64_t size, low, high
    cdef readonly bint contiguous, doubles_up
    cdef readonly bint indexed  # it is a take, whose indices may repeat; that is no `doubles_up`
    cdef object built
    cdef object on_host, on_device

    cdef build(self)


cdef struct Piece:  # a program at an address; its region owns both
    PyObject *first
    PyObject *program


cdef class Joined(Program):
    cdef readonly tuple regions
    cdef Piece *pieces
    cdef list starts

    cdef reserve(self, tuple regions)
    cdef Pointer join(self)
    cdef Py_ssize_t piece_at(self, int64_t position, int64_t *begin) except -1


cdef class Gather(Program):
    cdef object table
    cdef int64_t lowest, highest
    cdef Program entry
    cdef tuple shape, strides

    cdef Gather of(self, Program entry)


cdef class DeviceGather(Program):
    cdef object indices
    cdef int64_t length, stride
    cdef Program entry

    cdef choose(self, indices, int64_t length, int64_t stride, Program entry)


cpdef bint lies_among(Pointer first, Program program, int64_t address, int64_t nbytes) noexcept
cpdef tuple parts_of(Pointer pointer)
