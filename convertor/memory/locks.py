"""Locks for where a plain one could hang."""

import os
import threading
from collections import deque
from collections.abc import Callable


def fork_safe_lock() -> threading.Lock:
    """A forked child never finds it held by a thread that it lacks."""
    lock = threading.Lock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


class Lock:
    """One that a finaliser can take, although the collector may call it while it is held."""

    def __init__(self) -> None:
        self._lock, self._held = threading.RLock(), False
        self._put_off: deque[Callable[[], None]] = deque()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._held = True

    def __exit__(self, *_: object) -> None:
        self._held, calls = False, []
        while self._put_off:
            calls.append(self._put_off.popleft())
        self._lock.release()
        for call in calls:
            call()

    def outside(self, call: Callable[[], None]) -> None:
        """Call it now, or if this thread holds the lock, when it lets go."""
        with self._lock:
            if self._held:
                return self._put_off.append(call)
        call()
