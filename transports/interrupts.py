"""Ctrl-C, held back until no transfer is half-way through a step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Gives a call for the safe moments, which acts on a Ctrl-C that has come since the last."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    caught: list[tuple[int, Any]] = []

    def act() -> None:
        while caught:
            handler(*caught.pop())

    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield act
    finally:
        signal.signal(signal.SIGINT, handler)
        act()
