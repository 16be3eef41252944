"""Private communicators that nothing needs any more.

A finaliser must not free one: it may run while mpi4py holds the lock that the call would take.
"""

from contextlib import suppress

from mpi4py import MPI

_retired: list[MPI.Comm] = []
retire = _retired.append


def free_retired() -> None:
    with suppress(IndexError):  # another thread has taken the last one
        while _retired:
            _retired.pop().free()
