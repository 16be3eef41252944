"""Private communicators that this rank no longer needs, until all their ranks can free them.

To free a communicator is collective, and some libraries wait in it. But ranks drop their objects
at different times. So they agree on what to free, when they next make a communicator together.
"""

import secrets
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from mpi4py import MPI


class Retired(NamedTuple):
    name: int  # the same on all its ranks
    size: int  # its number of ranks
    free: Callable[[], object]


class Retirement:
    """The retired communicators of one library.

    Their ranks may never meet again, and MPI has room for only so many. So a rank that has more
    than `most` frees the oldest alone.
    """

    def __init__(self, most: int | None = None) -> None:
        self.waiting = deque[Retired]()  # to which a finaliser may append
        self._most = most

    def free_agreed(self, comm: MPI.Intracomm) -> int:
        """Free those that all their ranks have retired, if `comm` has them. It is collective.

        The result is a name for a new communicator.
        """
        ours: dict[int, Retired] = {}
        with suppress(IndexError):  # they are taken out, so that no other thread offers them
            while True:
                retired = self.waiting.popleft()
                ours[retired.name] = retired
        try:
            offers = comm.gather([(each.name, each.size) for each in ours.values()])
            counts = Counter(each for offer in offers or () for each in offer)
            agreed = [name for (name, size), count in counts.items() if count == size]
            agreed, new_name = comm.bcast((agreed, secrets.randbits(63)))
            for name in agreed:
                if name in ours:
                    ours.pop(name).free()
            while self._most is not None and len(ours) > self._most:
                ours.pop(next(iter(ours))).free()
        finally:
            self.waiting.extendleft(reversed(ours.values()))
        return int(new_name)
