"""Transfers that need this process in order to go on. Every blocking call drives them."""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from mpi4py import MPI

from .interrupts import let_through, shielded

Steps = Iterator[Any]  # a transfer as a generator, which yields wherever it would wait
Result = TypeVar("Result")

# After so many rounds of waiting, the peer may be waiting for our core.
SPINS = 64

pending: list[Steps] = []
lock = threading.RLock()

_stepping = False


def step() -> None:
    """Take each pending transfer as far as it goes without waiting."""
    if pending:
        _step()


@shielded
def _step() -> None:
    global _stepping
    with lock:
        if _stepping:  # a module or a finaliser has called back in
            return
        _stepping = True
        try:
            for steps in tuple(pending):
                if next(steps, steps) is steps:
                    pending.remove(steps)
        finally:
            _stepping = False


@shielded
def repeat(attempt: Callable[[], Result | None]) -> Result:
    """Until `attempt` returns something other than None or False. Ctrl-C comes between two."""
    spins = 0
    while (result := attempt()) is None or result is False:
        if (spins := spins + 1) > SPINS:
            let_through()
            MPI.COMM_SELF.Iprobe()  # waiting on shared memory alone would starve MPI's messages
            os.sched_yield()
    return result


def until(condition: Callable[[], Any]) -> Any:
    """`repeat`, for a condition that does not drive the transfers itself."""

    def attempt() -> Any:
        if (result := condition()) is None or result is False:
            step()
        return result

    return repeat(attempt)


class Operation:
    """A send or receive that acts as an MPI request does."""

    def __init__(self, persistent: bool = False) -> None:
        self.persistent, self.active, self.done = persistent, False, False
        self.status = MPI.Status()
        self._error: Exception | None = None
        self._kept = MPI.Prequest()

    def __bool__(self) -> bool:
        return self.active or self.persistent

    @shielded
    def Start(self) -> None:
        self.done, self._error = False, None
        with lock:
            self._begin()
        self.active = True

    def Cancel(self) -> None:
        """MPI need not cancel a send either."""

    def Test(self, status: MPI.Status) -> bool:
        if self.active and not self.done:
            step()
            if not self.done:
                return False
        status.tomemory()[:] = (self.status if self.active else MPI.Status()).tomemory()
        error, self._error, self.active = self._error, None, False
        if error:
            raise error
        return True

    def free(self) -> None:
        self.persistent = False
        self._kept.free()

    def finish(self, error: Exception | None = None) -> None:
        self._error, self.done = error, True

    def run(self, steps: Steps) -> None:
        """Finish when the steps do."""

        def guarded() -> Steps:
            try:
                yield from steps
            except Exception as error:
                return self.finish(error)
            except BaseException:  # which ends the generator, so nobody may wait for it
                self.finish(RuntimeError("the transfer was interrupted"))
                raise
            self.finish()

        rest = guarded()
        if next(rest, rest) is not rest:
            pending.append(rest)

    def _poster(self, create: Callable[[], Any]) -> Callable[[], MPI.Request]:
        """What posts its request in MPI. A persistent one outlives its communicator and type."""
        if not self.persistent:
            return create
        kept = self._kept = create()

        def start() -> MPI.Request:
            kept.Start()
            return cast("MPI.Request", kept)

        return start

    def _begin(self) -> None:
        raise NotImplementedError
