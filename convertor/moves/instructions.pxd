cimport cython
from libc.stdint cimport int64_t, uint32_t

from ..memory.pointer cimport Pointer
from ..memory.timeline cimport Timeline


cdef enum:  # what an instruction answers
    FAILED = -1  # the step has the `error`
    NOT_YET = 0  # it must be run again
    FINISHED = 1


cdef struct Place:  # the first byte of a `Side`
    int64_t address, slot_stride
    Py_ssize_t base


@cython.final
cdef class Step:
    cdef public uint32_t number
    cdef readonly uint32_t use  # how often the instructions have been handed to a plan
    cdef readonly uint32_t raised  # a stream has been told to raise its counters to this number
    cdef readonly uint32_t awaited  # and to wait until the peers' reach this one
    cdef int slot  # of the buffers that have several
    cdef bint captured  # by a graph
    cdef bint waits  # the caller waits for the step, and does not just test it
    cdef bint blocking  # the caller stays until the step ends, or else makes instructions `leave`
    cdef void *stream  # as the caller has named it
    cdef int64_t *shifts  # by base: how far the array lies from its first place. Base 0 stays.
    cdef list firsts  # by base: the array's pointer, for memory that is more than an address
    cdef object error

    cdef inline int64_t address(self, const Place *place) noexcept nogil:
        return place.address + self.shifts[place.base] + self.slot * place.slot_stride

    cpdef Pointer pointer(self, side)
    cdef int fail(self, error) noexcept


cdef class Instruction:
    cdef Timeline timeline  # which is open while it runs; or None
    cdef int64_t nbytes  # that it copies on the host, where that may take long
    cdef str text

    cdef int run(self, Step step) noexcept nogil
    cdef int leave(self, Step step) noexcept nogil
    cdef abandon(self, arrays)


cdef class Fragments:
    cdef void move(self, Step step, int64_t start, int64_t stop, char *packed) noexcept nogil


cdef Place place_of(side) except *
cdef void *zeroed(size_t count, size_t size) except NULL
