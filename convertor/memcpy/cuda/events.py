"""Events that any thread may ask about."""

import sys
from collections.abc import Callable

from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory.in_flight import watch, watchers
from .errors import checked

NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY


class Event:
    """A point after the work on a stream of the current context.

    It is asked through the driver. In a new thread the runtime would make a context on device 0.
    """

    ptr = 0

    def __init__(self, stream: int) -> None:
        self.ptr = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        runtime.eventRecord(self.ptr, stream)

    @property
    def done(self) -> bool:
        (error,) = driver.cuEventQuery(self.ptr)
        return error != NOT_READY and not checked(error)

    def synchronize(self) -> None:
        while watchers and not self.done:
            watch()
        checked(*driver.cuEventSynchronize(self.ptr))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.ptr and not is_finalizing():
            driver.cuEventDestroy(self.ptr)


def synchronize(stream: int) -> None:
    """Wait for a stream of the current context. In a capture this fails."""
    while watchers and runtime.streamQuery(stream):
        watch()
    runtime.streamSynchronize(stream)
