"""Work that a device has queued, and the memory that must outlast it."""

import threading
from collections import deque
from contextlib import suppress
from typing import Any, Protocol

from .pointer import Pointer


class Completion:
    """A move that has started. This base class stands for one that is already complete."""

    def test(self) -> bool:
        """Whether the move is complete. Never blocks."""
        return True

    def wait(self) -> None:
        """Block until the move is complete."""


DONE = Completion()


class Event(Protocol):
    @property
    def done(self) -> bool: ...

    def synchronize(self) -> None: ...


class InFlight(Completion):
    """A move on a stream. It holds on to `memory` until it is complete, even if it is dropped."""

    _all: deque["InFlight"] = deque()  # noqa: RUF012
    _lock = threading.Lock()

    def __init__(self, event: Event, memory: list[Any]) -> None:
        self._event, self._memory = event, memory
        if memory:
            self.release_finished()
            self._all.append(self)

    def test(self) -> bool:
        done = self._event.done
        if done:
            self._memory = []
        return done

    def wait(self) -> None:
        self._event.synchronize()
        self._memory = []

    def _has_ended(self) -> bool:
        """A failure is an end too. It is for the move's own caller, whose wait raises it."""
        try:
            return not self._memory or self.test()
        except Exception:
            self._memory = []
            return True

    @classmethod
    def wait_for_host_memory(cls, begin: int, end: int) -> None:
        for move in cls._all.copy():  # without the lock, since a finaliser may call this
            on_host = (each for each in move._memory if type(each) is Pointer and not each.device)
            if any(begin <= pointer.address < end for pointer in on_host):
                with suppress(Exception):  # see `_has_ended`
                    move._event.synchronize()

    @classmethod
    def release_all_finished(cls) -> None:
        for move in cls._all.copy():
            move._has_ended()

    @classmethod
    def release_finished(cls) -> None:
        """Drop finished moves up to the first that is not, which goes to the back of the queue."""
        if not (cls._all and cls._lock.acquire(blocking=False)):  # a finaliser may call back in
            return
        try:
            while cls._all and cls._all[0]._has_ended():
                cls._all.popleft()
            cls._all.rotate(-1)
        finally:
            cls._lock.release()
