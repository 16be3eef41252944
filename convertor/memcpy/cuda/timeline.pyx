"""Work that is repeated on one device, as a plan's steps are."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint32_t, uint64_t, uintptr_t

from ...memory.pointer cimport Pointer
from .ordering cimport PER_THREAD, finish, follow, handle, is_capturing, producers_of

import sys
from functools import cache
from threading import get_ident

from cuda.bindings import driver
from cupy.cuda import get_current_stream, runtime

from .errors import checked
from .events import Event

cdef object is_finalizing = sys.is_finalizing

cdef enum:
    WAIT_32 = 1  # CUstreamBatchMemOpType
    WRITE_32 = 2
    WAIT_64 = 4
    MOST_OPERATIONS = 255  # of one call


cdef struct Operation:  # CUstreamBatchMemOpParams, whose flags of 0 await at least the value
    unsigned kind
    uint64_t address, value, flags, alias, padding


ctypedef int (*Submit)(uintptr_t stream, unsigned count, Operation *, unsigned flags) noexcept nogil


@cython.final
cdef class Timeline:
    """See `convertor.memory.timeline.Timeline`."""

    cdef object gpu, given, caller
    cdef list pointers, memory, opened
    cdef set producers
    cdef readonly uintptr_t stream
    cdef readonly bint capturing
    # The last stream that was not being captured, what keeps it, and its thread.
    cdef uintptr_t last
    cdef object owner, thread

    def __init__(self, gpu, given, list pointers, list memory):
        self.gpu, self.given, self.pointers, self.memory = gpu, given, pointers, memory

    def __cuda_stream__(self):
        return 0, self.stream

    def open(self):
        self.caller = self.gpu.enter()
        try:
            self.choose_stream()
        except BaseException:
            self.gpu.leave(self.caller)
            raise

    cdef choose_stream(self):
        index = self.gpu.index
        current = get_current_stream(index)
        owner = current if self.given is None else self.given
        if self.given is None and (<Pointer>self.pointers[0]).producer == "torch":
            owner = sys.modules["torch"].cuda.current_stream(index)
        self.stream = current.ptr if owner is current else handle(owner, index)
        self.opened, self.producers = self.pointers[:], None
        if self.caller["foreign"]:  # see `Launcher.in_order`
            runtime.deviceSynchronize()
            self.stream = 0
        else:
            self.producers = producers_of(self.opened, None, self.stream, current.ptr, index)
        if self.producers:
            self.stream = follow(self.producers, self.stream)
        self.capturing = is_capturing(self.stream)
        if self.capturing:
            return
        thread = get_ident() if self.stream == PER_THREAD else None
        if self.owner is not None and (self.stream != self.last or thread != self.thread):
            if not is_capturing(self.last_from_anywhere()):
                event = Event(self.last_from_anywhere())
                runtime.streamWaitEvent(self.stream, event.ptr)
        self.last, self.owner, self.thread = self.stream, owner, thread

    cdef uintptr_t last_from_anywhere(self) noexcept:
        """The legacy stream is ordered against every thread's default one."""
        return 0 if self.last == PER_THREAD else self.last

    def close(self):
        memory, foreign = [self.memory] if self.capturing else [], self.caller["foreign"]
        try:
            finish(self.opened, self.producers, memory, self.stream, False, foreign)
        finally:
            self.gpu.leave(self.caller)

    def __del__(self):
        if self.owner is not None and not is_finalizing():
            self.gpu.as_current(keep_until_done, self.memory, self.last_from_anywhere())

    def record(self):
        return Event(self.stream)

    def writing(self, addresses, values=None):
        return Operations(self, WRITE_32, addresses, values)

    def awaiting(self, addresses, values=None):
        return Operations(self, WAIT_32 if values is None else WAIT_64, addresses, values)


def keep_until_done(list memory, uintptr_t stream):
    finish([], None, [memory], stream, False, False)


@cache
def submission():
    """cuStreamBatchMemOp. cuda-bindings would convert the operations anew for each call."""
    return int(checked(*driver.cuGetProcAddress(b"cuStreamBatchMemOp", 12000, 0))[0])


@cython.final
cdef class Operations:
    """Writes of flags, or waits for them. Those without `values` take that of each call."""

    cdef Timeline timeline
    cdef Submit submit
    cdef Operation *operations
    cdef Py_ssize_t count
    cdef bint fixed

    def __init__(self, Timeline timeline, unsigned kind, addresses, values):
        self.timeline, self.submit = timeline, <Submit><uintptr_t>submission()
        self.operations = <Operation *>PyMem_Calloc(len(addresses), sizeof(Operation))
        if not self.operations:
            raise MemoryError
        self.count, self.fixed = len(addresses), values is not None
        for i, address in enumerate(addresses):
            self.operations[i] = Operation(kind, address, values[i] if self.fixed else 0, 0, 0, 0)

    def __dealloc__(self):
        PyMem_Free(self.operations)

    def __call__(self, uint32_t value):
        cdef Py_ssize_t i
        cdef int error
        for i in range(0 if self.fixed else self.count):
            self.operations[i].value = value
        for i in range(0, self.count, MOST_OPERATIONS):
            with nogil:  # it blocks while the stream's queue is full
                error = self.submit(
                    self.timeline.stream, min(self.count - i, MOST_OPERATIONS),
                    self.operations + i, 0,
                )
            if error:
                checked(error)
