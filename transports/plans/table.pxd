cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t

from convertor.moves.instructions cimport Step

from .arrays cimport Arrays
from .reading cimport Reading


cdef extern from *:
    """
    #define CURRENT_STREAM ((void *)-1)
    """
    void *CURRENT_STREAM  # stands for the plan's own, or else the array library's current one


cdef enum:
    BUSY = -2  # an answer besides those of an instruction: another call is running the table


@cython.final
cdef class Listing:
    cdef tuple kept
    cdef PyObject **items
    cdef Py_ssize_t starts  # how many of them `Start` runs
    cdef Py_ssize_t count
    cdef int64_t alignment  # that it needs of the shifts of device arrays
    cdef bint is_long  # so a caller that has the GIL should release it


@cython.final
cdef class Placement:
    cdef bytearray strides  # of the arrays that it serves
    cdef tuple overlaps
    cdef int64_t *origins  # the addresses of the arrays that it was made for
    cdef object lower  # makes the instructions for an alignment
    cdef dict listings  # by alignment

    cdef Listing listing(self, int64_t alignment, bint has_timelines)


@cython.final
cdef class Table:
    cdef Step step
    cdef readonly Arrays arrays
    cdef readonly object origin  # what it was made from
    cdef readonly object channel
    cdef readonly object context
    cdef list dispatchers  # the context's
    cdef tuple key  # of a pattern's plan: all that it follows from on this rank, but the strides
    cdef dict held  # its bytes, by memory
    cdef list counters  # the address of this end's, for each link
    cdef object place  # makes the `lower` of a placement
    cdef list placements
    cdef Placement own_placement
    cdef Placement placement  # of this step
    cdef Listing listing  # of this step or the last
    cdef Placement listed  # whose listing that is
    cdef Py_ssize_t done  # how many of its instructions have finished
    cdef bint is_active  # a step has begun, and not ended
    cdef uint32_t is_busy  # a call is running it
    cdef object failure  # after which it runs nothing
    cdef bint was_captured  # so a graph may run it at any time

    cdef Listing timelines  # one for each GPU
    cdef void *stream  # that the step's caller has named
    cdef PyObject *timeline  # the one that this call is using, or null
    cdef bint is_open  # that one must be closed

    cdef int start(self, void *const *arrays, void *stream, bint blocking) noexcept nogil
    cdef int test(self, bint waits) noexcept nogil
    cdef void leave(self) noexcept nogil
    cdef bint cancel(self, error) except -1
    cdef take_error(self, int answer)
    cdef wait_for_dispatched(self)
    cdef bind(self, tuple given)
    cdef unbind(self)
    cdef bint pause(self) except -1
    cdef bint can_resume(self, Reading arrays) except -1
    cdef resume(self, Reading arrays)

    cdef Placement placement_for(self, Reading arrays)
    cdef void stop_blocking(self) noexcept nogil
    cdef int begin(self, void *const *arrays) noexcept nogil
    cdef int run_until(self, Py_ssize_t stop) noexcept nogil
    cdef int end_call(self, int answer) noexcept nogil
    cdef int use(self, PyObject *timeline) noexcept nogil
    cdef int open(self, PyObject *timeline) noexcept with gil
    cdef int close(self) noexcept with gil
    cdef int choose_listing(self, int64_t alignment) noexcept with gil
    cdef int prepare_device(self, bint captured) noexcept with gil
    cdef int refuse_second_start(self) noexcept with gil
    cdef int refuse_half_capture(self) noexcept with gil
    cdef void note_error(self, bint is_final) noexcept with gil
    cdef int give_up(self) noexcept with gil
