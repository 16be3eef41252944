"""Events, and waits that keep the library's other work going."""

import sys
from collections.abc import Callable

from cupy.cuda import runtime

from ...memory.in_flight import watch, watchers

NOT_READY = 600  # cudaErrorNotReady and hipErrorNotReady


class Event:
    """A point after the work on a stream of the current device."""

    ptr = 0
    _query = staticmethod(runtime.eventQuery)
    _wait = staticmethod(runtime.eventSynchronize)
    _destroy = staticmethod(runtime.eventDestroy)

    def __init__(self, stream: int) -> None:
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
            watch()
        self._wait(self.ptr)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.ptr and not is_finalizing():
            self._destroy(self.ptr)


def synchronize(stream: int) -> None:
    """Wait for a stream of the current device. In a capture this fails."""
    while watchers and runtime.streamQuery(stream):
        watch()
    runtime.streamSynchronize(stream)
