"""Starts work on one CUDA device, in order with the work of its memory's producers."""

from libc.stdint cimport uintptr_t

from ...memory.pointer cimport Pointer
from ..module cimport Move
from .commands cimport enqueue, enqueue_copies
from .ordering cimport finish, follow, handle, is_capturing

from cupy.cuda import get_current_stream, runtime

cdef object getDevice = runtime.getDevice, setDevice = runtime.setDevice


cdef class Launcher:
    """The part of a `Gpu` that every move goes through."""

    cdef readonly object index

    def __init__(self, index):
        self.index = index

    def stream(self, given, *ends):
        if given is None:
            return get_current_stream(self.index)
        handle(given, self.index)
        return given

    def start(self, Move move not None):
        return self.ordered([move.user, move.packed], move, move.split())

    def start_all(self, list moves):
        cdef Move move
        cdef list pointers = [], pieces = []
        for move in moves:
            pointers += move.user, move.packed
            pieces += move.split()
        return [self.ordered(pointers, moves[0], pieces, len(moves) > 1)] * len(moves)

    cpdef ordered(self, list pointers, Move like, work, bint several=False):
        """Enqueue work on the memory of `pointers`, with the stream and the waiting of `like`.

        The work is a list of moves, which are those of `several` messages or of one; or a function
        that takes the stream's handle and returns the memory that its commands need.
        """
        previous = getDevice()
        setDevice(self.index)  # which also gives a new thread its context
        try:
            return self.in_order(pointers, like, work, several)
        finally:
            if previous != self.index:
                setDevice(previous)

    cdef in_order(self, list pointers, Move like, work, bint several):
        cdef uintptr_t current = handle(None, self.index)
        cdef uintptr_t stream = current if like.stream is None else handle(like.stream, self.index)
        cdef bint blocking = like.blocking
        cdef list ours = [], memory = []
        cdef Pointer pointer
        for pointer in pointers:
            if pointer.device is not None and pointer.device is not self:
                pointer.device.synchronize(pointer, None)  # the host orders another device's work
                blocking = True
            elif pointer.producer in ("scratch", "pinned") and is_capturing(stream):
                raise BufferError(  # the graph would outlive it
                    "a graph cannot capture a move that needs a temporary, as overlaps and sends do"
                )
            else:
                ours.append(pointer)

        producers = follow(ours, stream, current, self.index)
        cdef bint awaited = blocking and like.packing and like.packed.device is None and not several
        if type(work) is not list:
            memory += work(stream)
        elif not (awaited and enqueue_copies(self, work, stream)):
            enqueue(self, work, stream, memory)
        return finish(ours, producers, memory, stream, like.watched, blocking)
