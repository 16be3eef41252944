"""Private communicators that nothing needs any more.

A finaliser must not free one: it may run while mpi4py holds the lock that the call would take.
"""

from mpi4py import MPI

_retired: list[MPI.Comm] = []
retire = _retired.append


def free_retired() -> None:
    while _retired:
        _retired.pop().free()
