"""What connected communicators must do before MPI ends."""

import atexit
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

from mpi4py import MPI

from .network import Network
from .progress import pending, step, until
from .transfers import unfinished

LINGER_SECONDS = 60  # how long a program that ends waits for the peers of its freed transfers


@cache
def prepare_the_end() -> None:
    aborting = _watch_for_abort()

    def end(*_: object) -> None:
        if not (aborting() or MPI.Is_finalized()):
            _finish_transfers()
            Network.close_all()

    atexit.register(end)  # mpi4py finalises MPI only once Python has gone
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=end), None)  # for `MPI.Finalize`


def _finish_transfers() -> None:
    """A freed transfer must still arrive, unless the program has failed."""
    deadline = time.monotonic() + LINGER_SECONDS
    if pending and not hasattr(sys, "last_value"):
        step()  # a freed receive may have matched
        until(lambda: not unfinished or time.monotonic() > deadline)
        if unfinished:
            warnings.warn(f"{len(unfinished)} transfer(s) never finished", stacklevel=1)
    pending.clear()


def _watch_for_abort() -> Callable[[], bool]:
    """Under `python -m mpi4py` a rank that fails aborts the job, so it must wait for nobody.

    mpi4py offers no way to ask whether it will.
    """
    module: Any = MPI
    statuses, record = [], module._set_abort_status

    def watched(status: int) -> None:
        statuses.append(status)
        record(status)

    module._set_abort_status = watched
    return lambda: any(statuses)
