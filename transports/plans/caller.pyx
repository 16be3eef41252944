"""A plan as compiled code calls it: by the C header, from Numba, or from XLA.

A step takes the GIL only where Python must decide: for arrays that differ from the last ones in
more than their addresses, after an error, and now and then in a long wait.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.exc cimport PyErr_SetObject
from cpython.mem cimport PyMem_Free
from libc.stdint cimport uintptr_t
from libc.string cimport strcmp
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from convertor.memory.pointer cimport Pointer
from convertor.moves.instructions cimport FAILED, FINISHED, NOT_YET, zeroed

from ..core.transfer cimport ACTIVE, INACTIVE
from ..node.waiting cimport claim, pause_long, release, spin
from .plan cimport Exchange
from .spans cimport Span
from .table cimport BUSY, CURRENT_STREAM, Table

from ast import literal_eval

from numpy.lib.format import descr_to_dtype, dtype_to_descr

from convertor.memory.array import Array, contiguous

from .errors import PlanError

cdef extern from "Python.h":
    Py_ssize_t PyList_GET_SIZE(PyObject *list) noexcept nogil

cdef enum:
    FREED = -3  # an answer besides those of a table
    POLLS_FOR_EACH_CLOCK = 64
    SIGNAL_MILLISECONDS = 20  # between two times that a wait takes the GIL


def dtype_text(dtype):
    """A dtype as an `Operand` names it. It is the same in every process, so code can be cached."""
    return repr(dtype_to_descr(dtype))


@cython.final
cdef class Caller:
    """The handle of one plan, and what its compiled callers have passed."""

    def __cinit__(self, Exchange plan not None):
        self.plan = <PyObject *>plan
        self.handle.table.start = start_step
        self.handle.table.test = test_step
        self.handle.table.run = run_step
        self.handle.table.error = last_error
        self.handle.call = call_from_numba
        self.handle.caller = <PyObject *>self
        self.count = 0 if plan._table is None else plan._table.arrays.count
        self.approved = <Approved *>zeroed(self.count, sizeof(Approved))
        self.addresses = <void **>zeroed(self.count, sizeof(void *))
        self.text = b""
        self.spans = Spans(self.count)

    def __dealloc__(self):
        self.let_go()
        PyMem_Free(self.approved)
        PyMem_Free(self.addresses)

    @property
    def address(self):
        return <uintptr_t>&self.handle

    def end_step(self):
        self.let_go()

    cdef int call(
        self, Action action, Py_ssize_t count, const Operand *operands, void *const *addresses,
        void *stream, bint is_python,
    ) noexcept nogil:
        """Do something with a step, on some `operands`, at some `addresses`, or on the own arrays.

        A caller that `is_python` code, compiled, comes after the steps that JAX has dispatched, and
        a signal ends its wait. The answer is FINISHED, NOT_YET, or below 0 with an `error`.
        """
        cdef int answer = FINISHED
        if not claim(&(<Exchange>self.plan).is_called):
            return self.fail(FREED if (<Exchange>self.plan).is_freed else BUSY)
        if (<Exchange>self.plan)._table is None:
            answer = self.fail(FREED)
        elif action == START or action == RUN:
            if is_python and PyList_GET_SIZE(<PyObject *>(<Exchange>self.plan)._table.dispatchers):
                answer = self.wait_for_dispatched()
            if answer == FINISHED:
                answer = self.start(action, count, operands, addresses, stream)
        elif (<Exchange>self.plan).state != INACTIVE:
            answer = (<Exchange>self.plan)._table.test(action == WAIT)
            answer = self.fail(answer) if answer < 0 else answer
        if answer == NOT_YET and action != TEST:
            answer = self.wait(is_python)
        if (<Exchange>self.plan)._table is not None:
            if action == RUN:
                (<Exchange>self.plan)._table.leave()
            if not (<Exchange>self.plan)._table.is_active:
                self.end()
        release(&(<Exchange>self.plan).is_called, False)
        if (<Exchange>self.plan).is_freed:  # by another thread, meanwhile
            self.tidy()
        return answer

    cdef int start(
        self, Action action, Py_ssize_t count, const Operand *operands, void *const *addresses,
        void *stream,
    ) noexcept nogil:
        cdef PyObject *table = <PyObject *>(<Exchange>self.plan)._table
        cdef bint is_new = (<Exchange>self.plan).state == INACTIVE, is_ready
        cdef Py_ssize_t i
        if (<Table>table).is_active == is_new:
            return self.fail(BUSY)
        if is_new:
            if count:
                is_ready = self.are_approved(count, operands)
                is_ready &= (<Table>table).placement is self.placement
            else:
                is_ready = (<Table>table).placement is (<Table>table).own_placement
                is_ready &= addresses != NULL or (<Table>table).arrays.is_plain()
            if not is_ready and self.prepare(count, operands, addresses == NULL) == FAILED:
                return FAILED
            for i in range(count):
                self.addresses[i] = operands[i].data
            (<Exchange>self.plan).state = ACTIVE
        if count:
            addresses = self.addresses
        cdef int answer = (<Table>table).start(addresses, stream, action == RUN)
        return self.fail(answer) if answer < 0 else answer

    cdef int wait(self, bint lets_signals_in) noexcept nogil:
        cdef int64_t polls = 0, due = 0
        cdef int answer = NOT_YET
        while answer == NOT_YET:
            spin(&polls)
            if lets_signals_in and polls % POLLS_FOR_EACH_CLOCK == 0 and milliseconds() >= due:
                if due and self.let_signals_in() == FAILED:
                    return FAILED
                due = milliseconds() + SIGNAL_MILLISECONDS
            answer = (<Exchange>self.plan)._table.test(True)
        return self.fail(answer) if answer < 0 else answer

    cdef void end(self) noexcept nogil:
        """Make the plan inactive. Only a step that Python has started needs more than that."""
        if (<Exchange>self.plan).holds_table:
            with gil:
                (<Exchange>self.plan).end()
        elif (<Exchange>self.plan).state == ACTIVE:
            (<Exchange>self.plan).state = INACTIVE
        if (<Exchange>self.plan).holds_operands:
            (<Exchange>self.plan).holds_operands = False
            self.let_go()

    cdef void hold(
        self, const Operand *operands, Counting acquire, Counting release
    ) noexcept nogil:
        """Keep the arrays of a step that goes on after its call."""
        cdef Py_ssize_t i
        (<Exchange>self.plan).holds_operands = True
        self.release = release
        for i in range(self.count):
            self.approved[i].owner = operands[i].owner
            if operands[i].owner:
                acquire(operands[i].owner)

    cdef void let_go(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.count if self.approved else 0):
            if self.approved[i].owner:
                self.release(self.approved[i].owner)
                self.approved[i].owner = NULL

    cdef bint are_approved(self, Py_ssize_t count, const Operand *operands) noexcept nogil:
        """Whether `approve` would find what it found last."""
        if self.reading is None or count != self.count:
            return False
        cdef const Py_ssize_t *shape = self.shapes
        cdef const Py_ssize_t *strides = self.strides
        cdef const Operand *now
        cdef const Approved *then
        cdef bint have_moved = False
        cdef Py_ssize_t i, axis
        for i in range(count):
            now = operands + i
            then = self.approved + i
            if now.rank != shape[0] or now.is_readonly != then.is_readonly:
                return False
            if (now.strides == NULL) != then.is_dense or strcmp(now.dtype, then.dtype):
                return False
            for axis in range(now.rank):
                if now.shape[axis] != shape[1 + axis]:
                    return False
                if now.strides and now.strides[axis] != strides[1 + axis]:
                    return False
            have_moved |= now.data != then.data
            shape += 1 + now.rank
            strides += 1 + now.rank
        return not have_moved or (self.may_lie_anywhere and self.are_apart(operands))

    cdef bint are_apart(self, const Operand *operands) noexcept nogil:
        cdef Py_ssize_t i
        cdef int64_t first
        if self.count < 2:
            return True
        for i in range(self.count):
            first = <int64_t>operands[i].data if self.approved[i].high else 0
            self.spans.spans[i] = Span(
                first + self.approved[i].low, first + self.approved[i].high, 0, i
            )
        self.spans.sort()
        for i in range(1, self.count):
            if self.spans.spans[i].low < self.spans.spans[i - 1].reach:
                return False
        return True

    cdef approve(self, Py_ssize_t count, const Operand *operands):
        """Check the operands as a step of Python's would, and find their placement."""
        cdef Table table = (<Exchange>self.plan)._table
        cdef list own = table.arrays.own.arrays(), arrays = []
        cdef Py_ssize_t i
        self.reading = None
        for i in range(count):
            arrays.append(as_array(operands + i, own[i] if i < len(own) else own[0]))
        cdef Reading reading = Reading(tuple(arrays))
        try:
            table.arrays.bind(reading)
            self.placement = table.placement_for(reading)
        finally:
            table.arrays.unbind()
        self.dtypes = [<bytes>operands[i].dtype for i in range(count)]
        for i in range(count):
            low, high, _, _ = arrays[i].bytes_layout().reach
            self.approved[i] = Approved(
                operands[i].data, self.dtypes[i], operands[i].is_readonly,
                operands[i].strides == NULL, low, high, NULL,
            )
        self.may_lie_anywhere = not reading.overlaps and table.arrays.are_independent()
        self.shapes = <Py_ssize_t *>PyByteArray_AS_STRING(reading.shapes)
        self.strides = <Py_ssize_t *>PyByteArray_AS_STRING(reading.strides)
        self.reading = reading

    cdef int prepare(
        self, Py_ssize_t count, const Operand *operands, bint is_own
    ) noexcept with gil:
        """Choose the placement for some operands, or else for arrays with the own ones' strides."""
        cdef Table table = (<Exchange>self.plan)._table
        try:
            if count:
                if not self.are_approved(count, operands):
                    self.approve(count, operands)
                table.placement = self.placement
            elif is_own:
                table.bind(())
            else:
                table.placement = table.own_placement
        except BaseException as error:
            self.error = error
            return FAILED
        return FINISHED

    cdef int wait_for_dispatched(self) noexcept with gil:
        try:
            (<Exchange>self.plan)._table.wait_for_dispatched()
        except BaseException as error:
            self.error = error
            return FAILED
        return FINISHED

    cdef int let_signals_in(self) noexcept with gil:
        """And other threads, if the caller has held the GIL all along."""
        try:
            pause_long()
        except BaseException as error:
            self.error = error
            return FAILED
        return FINISHED

    cdef int fail(self, int answer) noexcept with gil:
        """Take the error for an answer below 0."""
        cdef Table table = (<Exchange>self.plan)._table
        is_freed = answer == FREED or table is None
        self.error = PlanError("the plan has been freed") if is_freed else table.take_error(answer)
        return FAILED

    cdef int tidy(self) noexcept with gil:
        (<object>self.plan).Free()
        return FINISHED

    cdef const char *error_text(self) noexcept with gil:
        if self.error is not None:
            self.text = f"{type(self.error).__name__}: {self.error}".encode()
            self.error = None
        return self.text


cdef as_array(const Operand *operand, own):
    """The `Array` of an operand, in the place of one of the plan's own."""
    dtype, device = own.dtype, own.pointer.device
    if operand.dtype[0]:
        dtype, device = descr_to_dtype(literal_eval(operand.dtype.decode())), None
    first = Pointer(None, <int64_t>operand.data, device, operand.is_readonly)
    shape = tuple([operand.shape[axis] for axis in range(operand.rank)])
    if operand.strides == NULL:
        return contiguous(first, shape, dtype)
    strides = tuple([operand.strides[axis] for axis in range(operand.rank)])
    return Array(first, shape, strides, dtype)


cdef int64_t milliseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return 1000 * now.tv_sec + now.tv_nsec // 1000000


cdef int start_step(transports_table *table, void *const *arrays, void *stream) noexcept nogil:
    return min(0, (<Caller>(<Handle *>table).caller).call(START, 0, NULL, arrays, stream, False))


cdef int test_step(transports_table *table) noexcept nogil:
    return (<Caller>(<Handle *>table).caller).call(TEST, 0, NULL, NULL, NULL, False)


cdef int run_step(transports_table *table, void *const *arrays, void *stream) noexcept nogil:
    return min(0, (<Caller>(<Handle *>table).caller).call(RUN, 0, NULL, arrays, stream, False))


cdef const char *last_error(transports_table *table) noexcept nogil:
    return (<Caller>(<Handle *>table).caller).error_text()


cdef int call_from_numba(
    Handle *handle, int64_t action, int64_t count, const Operand *operands, Counting acquire,
    Counting release,
) noexcept nogil:
    cdef PyObject *plan = (<Caller>handle.caller).plan
    cdef bint was_inactive = (<Exchange>plan).state == INACTIVE
    cdef int answer = (<Caller>handle.caller).call(
        <Action>action, count, operands, NULL, CURRENT_STREAM, True
    )
    if count and was_inactive and (<Exchange>plan).state != INACTIVE:
        (<Caller>handle.caller).hold(operands, acquire, release)
    if answer < 0:
        raise_error(<Caller>handle.caller)
    return answer


cdef void raise_error(Caller caller) noexcept with gil:
    error, caller.error = caller.error, None
    PyErr_SetObject(type(error), error)
