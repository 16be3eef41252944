"""Starts work on one GPU, in order with the work of its memory's producers."""

from cpython.time cimport monotonic
from libc.stdint cimport int64_t

from ...memory.pointer cimport Pointer
from .commands cimport enqueue, enqueue_copies
from .ordering cimport finish, follow, handle, is_capturing, keep, producers_of

from cupy.cuda import driver, get_current_stream, runtime

from ...memory.in_flight import InFlight

cdef object in_flight = InFlight._all

cdef enum:
    # A small pack to the host takes a kernel 12 us and a copy engine 21. But where ranks share a
    # device, a kernel waits 270 us for its turn. So after two late ones, copies take over a while.
    LATE_US = 150


cdef class Launcher:
    """The part of a `Gpu` that every move goes through."""

    def __init__(self, index):
        self.index = index

    def stream(self, given, *ends):
        if given is None:
            return get_current_stream(self.index)
        handle(given, self.index)
        return given

    def kept_stream(self, given, Pointer pointer not None):
        return keep(given, pointer, self.index)

    cpdef Caller enter(self) except *:
        """Make the device current, until `leave`."""
        cdef Caller caller = Caller(runtime.getDevice(), False)
        runtime.setDevice(self.index)  # also if it is, since a new thread has no context yet
        return caller

    cpdef leave(self, Caller caller):
        if caller.context != self.index:
            runtime.setDevice(caller.context)

    cdef int submit(self, const Grid *grid, void **parameters, uintptr_t stream) noexcept nogil:
        """Launch a kernel on the current device, and return the driver's status."""
        with gil:
            try:
                driver.launchKernel(
                    grid.function, grid.blocks, grid.slabs, 1, grid.threads, 1, 1, 0, stream,
                    <uintptr_t>parameters, 0,
                )
            except driver.CUDADriverError as error:
                return error.status
        return 0

    cdef bint is_ready(self, uintptr_t stream) noexcept nogil:
        """Whether it can tell without Python that it is current, and no graph captures a stream."""
        return False

    def as_current(self, call, *arguments):
        cdef Caller caller = self.enter()
        try:
            return call(*arguments)
        finally:
            self.leave(caller)

    def scratch(self, int64_t nbytes):
        return lease(self._scratch, nbytes)

    def pinned(self, int64_t nbytes):
        return lease(self._pinned, nbytes)

    def reaches(self, Move move not None):
        # Pinned memory of ours is mapped, so the driver need not be asked.
        ours = move.user.device is move.packed.device or move.packed.producer == "pinned"
        return ours or self._reaches_other(move)

    def start(self, Move move not None):
        return self.ordered([move.user, move.packed], move, [move])

    def start_all(self, list moves):
        cdef Move move
        cdef list pointers = []
        for move in moves:
            if move.user.producer != "lasting":
                pointers.append(move.user)
            if move.packed.producer != "lasting":
                pointers.append(move.packed)
        return [self.ordered(pointers, moves[0], moves)] * len(moves)

    cpdef ordered(self, list pointers, Move like, work):
        """Enqueue work on the memory of `pointers`, with the stream and the waiting of `like`.

        The work is a list of moves; or a function that takes the stream's handle, and returns the
        memory that its commands need.
        """
        cdef Caller caller = self.enter()
        try:
            return self.in_order(pointers, like, work, caller.foreign)
        finally:
            self.leave(caller)

    cdef in_order(self, list pointers, Move like, work, bint foreign):
        cdef uintptr_t current = handle(None, self.index)
        cdef uintptr_t stream = current if like.stream is None else handle(like.stream, self.index)
        cdef bint blocking = like.blocking
        cdef list ours = [], memory = []
        cdef Pointer pointer
        for pointer in pointers:
            if pointer.device is not None and pointer.device is not self:
                pointer.device.synchronize(pointer, None)  # the host orders another device's work
                blocking = True
            else:
                ours.append(pointer)

        cdef set producers = None
        if foreign:  # any stream may be of either context, so the host orders both
            runtime.deviceSynchronize()
            stream, blocking = 0, True
        elif producers := producers_of(ours, like.stream, stream, current, self.index):
            stream = follow(self, producers, stream)
        for pointer in ours:
            if pointer.producer in ("scratch", "pinned") and is_capturing(stream):
                raise BufferError(  # the host takes part in most of these, which no replay repeats
                    "a graph cannot capture a move that needs a temporary, as overlaps and sends do"
                )

        cdef double began = 0
        if type(work) is not list:
            memory += work(stream)
        elif not (blocking and like.packing and like.packed.device is None and len(work) == 1):
            enqueue(self, work, stream, memory)
        elif self.copies and enqueue_copies(self, work, stream):
            self.copies -= 1
        else:
            began = monotonic()
            enqueue(self, work, stream, memory)
        completion = finish(self, ours, producers, memory, stream, like.watched, blocking)
        if began:
            self.late = self.late + 1 if monotonic() - began > 1e-6 * LATE_US else 0
            self.copies = self.copies_when_late if self.late > 1 else self.copies
        return completion


cdef Pointer lease(Pool pool, int64_t nbytes):
    if in_flight:  # which may hold the blocks that the pool would otherwise lack
        InFlight.release_finished()
    return pool.lease(nbytes)
