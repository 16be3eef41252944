from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from .program cimport Program


cdef struct Part:  # what a move has of one piece of a concat; or all of any other move
    PyObject *program
    PyObject *user
    int64_t packed, start, nbytes
    Py_ssize_t number  # of the piece


cdef struct RowMove:  # a pack or an unpack of some rows of an array, all in host memory
    PyObject *entry  # the program of one row
    int64_t first, stride  # the address of row 0's first byte, and how far each next one is
    const int64_t *rows  # or null for the first ones
    int64_t count, packed
    bint packing
    bint may_repeat  # in an unpack, so the last value for a row must win


cdef class Move:
    cdef public Program program
    cdef public Pointer user, packed
    cdef public int64_t start, nbytes
    cdef public bint packing, watched, blocking
    cdef public object stream

    cdef Move clone(self)
    cpdef Move within(self, int64_t start, int64_t stop)
    cdef bint advance(self, Part *part) except -1
    cdef Move only(self, const Part *part)
    cpdef list split(self)
    cpdef fix_stream(self)


cdef Move new_move(
    Program program, Pointer user, Pointer packed, int64_t start, int64_t nbytes, bint packing,
    stream,
)


cdef class Module:
    cdef public object name, priority

    cpdef refusal(self, Move move)
    cpdef start(self, Move move)
    cpdef list start_all(self, list moves)
    cdef bint moves_rows(self) noexcept
    cdef move_rows(self, const RowMove *move)
