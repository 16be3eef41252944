"""Work that is repeated on one device, as a plan's steps are."""

from ...memory.pointer cimport Pointer
from ...moves.instructions cimport FINISHED
from .backlog cimport make_room
from .ordering cimport PER_THREAD, finish, follow, handle, is_capturing, producers_of

import sys
from threading import get_ident

from cupy.cuda import driver, get_current_stream, runtime

cdef enum:
    UNCOUNTED_ENTRIES = 16  # that a caller without the GIL queues before it takes that

cdef object is_finalizing = sys.is_finalizing
# Each timeline's memory and last stream. The collector would finalise those along with a cycle that
# holds the timeline, and so before the queued work is done.
cdef dict kept = {}


cdef class GpuTimeline(Timeline):
    """A GPU's timeline. Only CUDA's has flags."""

    def __init__(self, gpu, given, list pointers, list memory, end_later):
        self.gpu, self.given, self.pointers, self.memory = gpu, given, pointers, memory
        self.end_later = end_later
        kept[id(self)] = memory

    def __cuda_stream__(self):
        return 0, self.stream

    def open(self, stream=None):
        """With the handle of a `stream`, the caller has ordered that against the producers."""
        self.caller = self.gpu.enter()
        try:
            self.choose_stream(stream)
        except BaseException:
            self.gpu.leave(self.caller)
            raise

    cdef choose_stream(self, stream):
        index = self.gpu.index
        current = get_current_stream(index)
        if stream is not None:
            owner = stream
        elif self.given is not None:
            owner = self.given
        elif (<Pointer>self.pointers[0]).producer == "torch":
            owner = sys.modules["torch"].cuda.current_stream(index)
        else:
            owner = current
        self.stream = current.ptr if owner is current else handle(owner, index)
        self.opened = self.pointers[:] if stream is None else []
        self.producers = None
        if self.caller.foreign:  # see `Launcher.in_order`
            runtime.deviceSynchronize()
            self.stream = 0
        else:
            self.producers = producers_of(self.opened, None, self.stream, current.ptr, index)
        if self.producers:
            self.stream = follow(self.gpu, self.producers, self.stream)
        self.capturing = is_capturing(self.stream)
        if self.capturing:
            return
        thread = get_ident() if self.stream == PER_THREAD else None
        if self.owner is not None and (self.stream != self.last or thread != self.thread):
            if not is_capturing(self.last_from_anywhere()):
                event = self.gpu.Event(self.last_from_anywhere())
                runtime.streamWaitEvent(self.stream, event.ptr)
        if owner is not self.owner:
            kept[id(self)] = self.memory, owner
        self.last, self.owner, self.thread = self.stream, owner, thread

    cdef uintptr_t last_from_anywhere(self) noexcept:
        """The legacy stream is ordered against every thread's default one."""
        return 0 if self.last == PER_THREAD else self.last

    cdef bint resume(self, uintptr_t stream) noexcept nogil:
        if self.owner is None or stream != self.last or stream == PER_THREAD:
            return False
        if not self.gpu.is_ready(stream):
            return False
        self.stream = stream
        self.capturing = False
        return True

    cdef int make_room(self, Step step) noexcept nogil:
        """Come before each command, so that the stream's queue never fills."""
        self.entries += 1
        return FINISHED if self.entries < UNCOUNTED_ENTRIES else self.count_entries(step)

    cdef int count_entries(self, Step step) noexcept with gil:
        entries, self.entries = self.entries, 0
        try:
            make_room(self.gpu, self.stream, entries)
        except BaseException as error:
            return step.fail(error)
        return FINISHED

    cdef int fail(self, Step step, int status) noexcept with gil:
        return step.fail(driver.CUDADriverError(status))

    def close(self):
        memory = [self.memory] if self.capturing else []
        foreign = self.caller.foreign
        try:
            finish(self.gpu, self.opened, self.producers, memory, self.stream, False, foreign)
            entries, self.entries = self.entries, 0
            make_room(self.gpu, self.stream, entries)
        finally:
            self.gpu.leave(self.caller)

    def __del__(self):
        if self.owner is not None and not is_finalizing():
            self.end_later(Ending(self.gpu, self.memory, self.last_from_anywhere(), self.owner))
        kept.pop(id(self), None)

    def record(self):
        return self.gpu.Event(self.stream)


cdef class Ending:
    """Keeps a timeline's `memory` until its last stream has done. `owner` keeps that stream."""

    cdef object gpu, memory, owner, event
    cdef uintptr_t stream

    def __init__(self, gpu, list memory, uintptr_t stream, owner):
        self.gpu, self.memory, self.stream, self.owner = gpu, memory, stream, owner

    def __call__(self):
        try:
            if type(self.owner) is int:  # nothing keeps that stream, so it may be gone
                if not self.gpu.may_wait():
                    return False
                self.gpu.as_current(runtime.deviceSynchronize)
                return True
            if self.event is None:
                if is_capturing(self.stream):
                    return False
                self.event = self.gpu.as_current(self.gpu.Event, self.stream)
            return self.event.done
        except RuntimeError:  # the device has failed, which the program's own next call shows
            return True
