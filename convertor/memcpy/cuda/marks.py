"""Events that other processes on the node can wait for."""

from itertools import cycle

import cupy
from cupy.cuda import runtime

from .events import Event

Mark = bytes  # the handle of an event


class Marks:
    """The current device's events for other processes, which must never see one destroyed.

    So a few are used in turn. All are recorded on one stream, and a process that waits for an
    event which has been used again only waits for more than it had to.
    """

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._events = [cupy.cuda.Event(disable_timing=True, interprocess=True) for _ in range(64)]
        handles = [bytes(runtime.ipcGetEventHandle(event.ptr)) for event in self._events]
        _events.update(zip(handles, (event.ptr for event in self._events), strict=True))
        self._turns = cycle(handles)

    def record(self, stream: int) -> bytes:
        handle = next(self._turns)
        self._stream.wait_event(Event(stream))
        runtime.eventRecord(_events[handle], self._stream.ptr)
        return handle


_events: dict[bytes, int] = {}  # ours, which CUDA will not open, and those that have been opened


def wait_for(handle: bytes, stream: int) -> None:
    if handle not in _events:
        try:
            _events[handle] = runtime.ipcOpenEventHandle(handle)
        except runtime.CUDARuntimeError as error:
            raise BufferError(
                f"cannot wait for the marker: its process has ended or is on another node ({error})"
            ) from None
    runtime.streamWaitEvent(stream, _events[handle])
