cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from .reading cimport Reading
from .spans cimport Spans
from .table cimport Placement


cdef extern from "transports.h":
    ctypedef struct transports_table:
        int (*start)(transports_table *, void *const *arrays, void *stream) noexcept nogil
        int (*test)(transports_table *) noexcept nogil
        int (*run)(transports_table *, void *const *arrays, void *stream) noexcept nogil
        const char *(*error)(transports_table *) noexcept nogil


cdef enum Action:  # frameworks/numba.py has these numbers too
    START, RUN, WAIT, TEST


cdef struct Operand:  # an array of a compiled caller's. frameworks/numba.py has this layout too.
    void *data  # element 0
    const char *dtype  # the text of `dtype_text`, for an array on the host; or empty for the plan's
    int64_t rank
    const Py_ssize_t *shape
    const Py_ssize_t *strides  # or null for C order
    int64_t is_readonly
    void *owner  # whose references are counted, or null


ctypedef void (*Counting)(void *owner) noexcept nogil


cdef struct Handle:
    transports_table table
    # A call of Numba's. It answers as `transports_test` does, and sets Python's exception.
    int (*call)(
        Handle *, int64_t action, int64_t count, const Operand *, Counting, Counting
    ) noexcept nogil
    PyObject *caller


cdef struct Approved:  # an operand that has passed the checks
    void *data
    const char *dtype
    bint is_readonly, is_dense
    int64_t low, high  # of its bytes, from element 0
    void *owner  # that the active step holds, or null


@cython.final
cdef class Caller:
    cdef Handle handle
    cdef PyObject *plan  # which holds this
    cdef object error  # the last one
    cdef bytes text  # of that

    # The last operands that were checked in full.
    cdef Py_ssize_t count
    cdef Approved *approved
    cdef list dtypes  # which keeps their texts
    cdef Reading reading  # or None if there are none
    cdef const Py_ssize_t *shapes  # of that
    cdef const Py_ssize_t *strides
    cdef Placement placement
    cdef bint may_lie_anywhere  # others like them need only be apart
    cdef Spans spans
    cdef void **addresses  # of this step's arrays
    cdef Counting release  # of their owners

    cdef int call(
        self, Action action, Py_ssize_t count, const Operand *operands, void *const *addresses,
        void *stream, bint is_python,
    ) noexcept nogil
    cdef int start(
        self, Action action, Py_ssize_t count, const Operand *operands, void *const *addresses,
        void *stream,
    ) noexcept nogil
    cdef int wait(self, bint lets_signals_in) noexcept nogil
    cdef bint are_approved(self, Py_ssize_t count, const Operand *operands) noexcept nogil
    cdef bint are_apart(self, const Operand *operands) noexcept nogil
    cdef approve(self, Py_ssize_t count, const Operand *operands)
    cdef int prepare(self, Py_ssize_t count, const Operand *operands, bint is_own) noexcept with gil
    cdef int wait_for_dispatched(self) noexcept with gil
    cdef int let_signals_in(self) noexcept with gil
    cdef int fail(self, int answer) noexcept with gil
    cdef int tidy(self) noexcept with gil
    cdef void end(self) noexcept nogil
    cdef void hold(self, const Operand *operands, Counting acquire, Counting release) noexcept nogil
    cdef void let_go(self) noexcept nogil
    cdef const char *error_text(self) noexcept with gil
