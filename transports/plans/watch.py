"""Streams that wait for peers. While the host waits for one, MPI goes on; at exit, they let go."""

import atexit
import os
import sys
import threading
import time
import warnings
from abc import ABC, abstractmethod

from mpi4py import MPI

from convertor.memory.in_flight import InFlight, watchers

from ..node.waiting import move_mpi

PATIENCE_SECONDS = 60  # at exit, for a peer that has yet to get what this rank has queued for it


class Waiter(ABC):
    """Something for which a stream may wait for a peer."""

    @abstractmethod
    def is_waiting(self) -> bool:
        """Whether a wait is queued that the peer has not yet answered."""

    def is_owing(self) -> bool:
        """Whether a stream has yet to do what the peer needs."""
        return self.is_waiting()

    def is_deserted(self) -> bool:
        """Whether it waits for a peer that will never come."""
        return False

    @abstractmethod
    def release(self) -> None:
        """Let the streams go on, without the peer's bytes."""

    def tidy(self) -> bool:
        """Give back what nothing needs any more, and say whether that was all. It may block."""
        return False

    def leave(self) -> None:  # noqa: B027
        """At exit."""


_waiters: list[Waiter] = []
_lock = threading.RLock()  # the collector may tidy meanwhile
os.register_at_fork(after_in_child=_waiters.clear)


def watch(waiter: Waiter) -> None:
    with _lock:
        _waiters.append(waiter)
        if _progress not in watchers:
            watchers.append(_progress)


def tidy() -> None:
    """Unmapping and freeing wait for the whole device, so not while that waits for a peer."""
    if _waiters and not any(each.is_waiting() for each in _waiters):
        InFlight.release_all_finished()
        _forget([each for each in _waiters.copy() if each.tidy()])


def _forget(waiters: list[Waiter]) -> None:
    with _lock:
        for each in filter(_waiters.__contains__, waiters):  # unless another thread was first
            _waiters.remove(each)
        if not _waiters and _progress in watchers:
            watchers.remove(_progress)


def _progress(may_tidy: bool) -> bool:
    if may_tidy:
        tidy()
    if waiting := any(each.is_waiting() for each in _waiters):
        if not MPI.Is_finalized() and (
            MPI.Is_thread_main() or MPI.Query_thread() == MPI.THREAD_MULTIPLE
        ):
            move_mpi()
        os.sched_yield()
    return waiting


@atexit.register
def _leave() -> None:
    """Nobody will read what has yet to come. So only what the peers still need is worth a wait."""
    has_failed = hasattr(sys, "last_value")
    deadline = time.monotonic() + (0 if has_failed else PATIENCE_SECONDS)
    try:
        while time.monotonic() < deadline and any(each.is_owing() for each in _waiters):
            if _progress(False) and any(each.is_deserted() for each in _waiters):
                break
    finally:
        if not has_failed and any(each.is_owing() for each in _waiters):
            warnings.warn("a plan's peer never came for its last steps", RuntimeWarning, 1)
        for each in _waiters:
            each.leave()
        for each in _waiters:
            if each.is_waiting():
                each.release()
