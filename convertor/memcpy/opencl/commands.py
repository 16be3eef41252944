"""A move's commands, ordered against the queues and events of its memory's producers."""

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from ...memory.device import out_of_memory
from ...memory.in_flight import Completion, InFlight
from .handles import BufferHandle

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class Commands:
    """The commands of one move. Each waits for the last, since the queue may be out of order."""

    def __init__(self, queue: Any, handles: Sequence[BufferHandle]) -> None:
        self._queue, self._handles = queue, handles
        self._theirs = {handle.queue for handle in handles if handle.queue is not None} | {queue}
        if not queue.properties & OUT_OF_ORDER:
            self._theirs.remove(queue)
        self._after = [event for handle in handles for event in handle.events]
        for other in self._theirs:
            self._after.append(cl.enqueue_marker(other))
            other.flush()
        self.memory: list[object] = [handle for handle in handles if handle.recycled]

    def add(self, enqueue: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        try:
            event = enqueue(self._queue, *arguments, wait_for=self._after, **options)
        except cl.MemoryError as error:  # NVIDIA's driver allocates a buffer at its first use
            raise out_of_memory(
                sum(handle.buffer.size for handle in self._handles), "OpenCL"
            ) from error
        # Those of copies with the host would block if they were dropped before they are complete.
        self.memory += [each for each in (*self._after, event) if isinstance(each, cl.NannyEvent)]
        self._after = [event]

    def submit(self) -> Completion:
        (last,) = self._after
        self._queue.flush()
        for other in self._theirs:
            cl.enqueue_barrier(other, wait_for=[last])
        for handle in self._handles:
            handle.events[:] = [last]  # which comes after all that were there
        return InFlight(OpenclEvent(last), self.memory)


class OpenclEvent:
    """A pyopencl event as an `in_flight.Event`."""

    def __init__(self, event: Any) -> None:
        self.event = event

    @property
    def done(self) -> bool:
        status = self.event.command_execution_status
        if status < 0:
            self.event.wait()  # to raise the error
        return bool(status == cl.command_execution_status.COMPLETE)

    def synchronize(self) -> None:
        self.event.wait()
