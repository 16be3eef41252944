"""Events, and waits that keep the library's other work going."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cupy.cuda import runtime

from ...memory.watching import pause, watchers

NOT_READY = 600  # cudaErrorNotReady and hipErrorNotReady

_dropped = deque[int]()  # a finaliser must not call the device, so the next event destroys these


class Event:
    """A point after the work on a stream of the current device."""

    ptr = 0
    _query = staticmethod(runtime.eventQuery)
    _wait = staticmethod(runtime.eventSynchronize)
    _destroy = staticmethod(runtime.eventDestroy)

    def __init__(self, stream: int) -> None:
        while _dropped:
            with suppress(IndexError):  # another thread has taken the last one
                self._destroy(_dropped.pop())
        self.ptr = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        runtime.eventRecord(self.ptr, stream)

    @property
    def done(self) -> bool:
        status = self._query(self.ptr)
        if status not in (0, NOT_READY):
            self._wait(self.ptr)  # to raise the error
        return bool(status != NOT_READY)

    def synchronize(self) -> None:
        while watchers and not self.done:
            pause()
        self._wait(self.ptr)

    def __del__(self, drop: Callable[[int], None] = _dropped.append) -> None:
        if self.ptr:
            drop(self.ptr)


def synchronize(stream: int) -> None:
    """Wait for a stream of the current device. In a capture this fails."""
    while watchers and runtime.streamQuery(stream):
        pause()
    runtime.streamSynchronize(stream)
