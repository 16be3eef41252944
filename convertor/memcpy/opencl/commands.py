"""A move's commands, ordered against the queues and events of whoever lent its memory."""

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from ...memory import out_of_memory
from ..in_flight import InFlight
from ..module import Completion
from .loans import Loan

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


class Commands:
    """Each waits for the one before, since the queue may be out of order."""

    def __init__(self, queue: Any, loans: Sequence[Loan]) -> None:
        self._queue, self._loans = queue, loans
        self._theirs = {loan.queue for loan in loans if loan.queue is not None} | {queue}
        if not queue.properties & OUT_OF_ORDER:
            self._theirs.remove(queue)
        self._after = [event for loan in loans for event in loan.events]
        for other in self._theirs:
            self._after.append(cl.enqueue_marker(other))
            other.flush()
        self.memory: list[object] = [loan for loan in loans if loan.recycled]

    def add(self, enqueue: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        try:
            event = enqueue(self._queue, *arguments, wait_for=self._after, **options)
        except cl.MemoryError as error:  # NVIDIA's driver allocates a buffer at its first use
            raise out_of_memory(sum(loan.buffer.size for loan in self._loans), "OpenCL") from error
        # Those of copies with the host would block if they were dropped before they are complete.
        self.memory += [each for each in (*self._after, event) if isinstance(each, cl.NannyEvent)]
        self._after = [event]

    def submit(self) -> Completion:
        (last,) = self._after
        self._queue.flush()
        for other in self._theirs:
            cl.enqueue_barrier(other, wait_for=[last])
        for loan in self._loans:
            loan.events[:] = [last]  # which comes after all that were there
        return InFlight(OpenclEvent(last), self.memory)


class OpenclEvent:
    """It is an `in_flight.Event`."""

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
