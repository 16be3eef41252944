"""How a wait for a device keeps the process's messages moving, without knowing of MPI."""

import gc
import threading
from typing import Protocol


class Watcher(Protocol):
    """What `transports` adds to the `watchers`. Its streams may wait for other processes."""

    def pause(self) -> None:
        """Between two polls of a device."""

    def holds_stream(self) -> bool:
        """Whether a stream has a wait queued that another process has not yet answered."""

    def give_back_idle_memory(self) -> None: ...


watchers: list[Watcher] = []
_collector: int | None = None  # the thread in which the garbage collector is running


def pause() -> None:
    """Between two polls of a device. In the collector it does nothing, since that calls no MPI."""
    if _collector != threading.get_ident():
        for watcher in watchers:
            watcher.pause()


def is_stream_held() -> bool:
    return any(watcher.holds_stream() for watcher in watchers)


def wait_for_peers() -> None:
    """Come before a call that waits for the whole device, since no message moves during that."""
    while is_stream_held():
        pause()


def watch_collector() -> None:
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def _note_collection(phase: str, _: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None
