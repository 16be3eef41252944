"""The device work that a mirror's sections have left in flight, and who must wait for which."""

import threading
from typing import Any

from ..memory.in_flight import Event
from ..memory.stream import Stream


class Order:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._lock = stream, threading.Lock()
        self._write: list[Event] = []  # the last, which comes after all work before it
        self._reads: list[Event] = []  # since then

    def before_host(self, writing: bool) -> None:
        for event in self._conflicts(writing):
            event.synchronize()

    def before_device(self, stream: Any, writing: bool) -> None:
        for event in [*self._conflicts(writing), self._stream.record(self._stream.handle)]:
            self._stream.follow(stream, event)

    def before_move(self) -> None:
        """Readers need no waiting for, since none has a dirty block."""
        for event in self._conflicts(writing=False):
            self._stream.follow(self._stream.handle, event)

    def after_device(self, stream: Any, writing: bool) -> None:
        event = self._stream.record(stream)
        with self._lock:
            if writing:
                self._write, self._reads = [event], []
            else:
                self._reads = [*self._pending(self._reads), event]

    def _conflicts(self, writing: bool) -> list[Event]:
        with self._lock:
            self._write = self._pending(self._write)
            return self._write + self._reads if writing else self._write

    @staticmethod
    def _pending(events: list[Event]) -> list[Event]:
        """Without the complete ones at the front."""
        return events[next((i for i, each in enumerate(events) if not each.done), len(events)) :]
