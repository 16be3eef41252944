"""What the plans of one communicator share, and the collective calls of their set-up."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from mpi4py import MPI

from ..core.keyvals import keyval
from ..core.retiring import free_retired, retire
from ..core.waits import Testall, Waitall

SET_UP_TAGS = 2  # in turn, since a rank may be one round ahead of another
MIGRATION_TAG = SET_UP_TAGS
FIRST_TAG = MIGRATION_TAG + 1  # of plans


class Context:
    """A private intracommunicator, `comm`, which lasts as long as the program's or any plan.

    `ranks` gives its rank for each peer that the program can name, and `rank` is the program's own.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        free_retired()
        self.rank = comm.Get_rank()
        self.ranks: Sequence[int] = range(comm.Get_size())
        if comm.Is_inter():
            self.comm = MPI.Intercomm(comm).Merge()
            remote, both = MPI.Intercomm(comm).Get_remote_group(), self.comm.Get_group()
            self.ranks = remote.Translate_ranks(None, both)
            remote.Free()
            both.Free()
        else:
            self.comm = MPI.Intracomm(comm).Dup()
        weakref.finalize(self, retire, self.comm).atexit = False
        self.size = self.comm.size
        self.nccl: Any = None
        self.wrapped: dict[bool | None, Any] = {}  # `comm`, by its gpu_aware
        self._rounds, self._tags = count(), 0

    @staticmethod
    def of(comm: MPI.Comm) -> Context:
        """The first call on a communicator is collective."""
        if (context := comm.Get_attr(key := keyval(MPI.Comm))) is None:
            comm.Set_attr(key, context := Context(comm))
        assert isinstance(context, Context)
        return context

    def tags(self, number: int) -> range:
        """A plan's own. They come round again, which is harmless since plans start in one order."""
        most = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        assert isinstance(most, int)
        first = self._tags if FIRST_TAG + self._tags + number <= most else 0
        self._tags = first + number
        return range(FIRST_TAG + first, FIRST_TAG + first + number)

    def swap(self, letters: dict[int, Any]) -> dict[int, Any]:
        """Send an object to each of some ranks, and return those that were sent to this one.

        This is Hoefler, Siebert and Lumsdaine's NBX: once its synchronous sends are complete, a
        rank joins a barrier, and it receives until that ends.
        """
        tag, status, received = next(self._rounds) % SET_UP_TAGS, MPI.Status(), {}
        pending = [self.comm.issend(letter, peer, tag) for peer, letter in letters.items()]
        for last in False, True:
            while not Testall(pending):
                if message := self.comm.improbe(MPI.ANY_SOURCE, tag, status):
                    received[status.source] = message.recv()
                else:
                    os.sched_yield()
            pending = [] if last else [self.comm.Ibarrier()]
        return received

    def least(self, *numbers: int) -> list[int]:
        """Of each, over all ranks."""
        values = np.array(numbers, np.int64)
        Waitall([self.comm.Iallreduce(MPI.IN_PLACE, values, MPI.MIN)])
        return list(values.tolist())

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any rank, every rank raises the first one's error."""
        failure, size = None, self.size
        try:
            yield
        except Exception as error:
            failure = error
        (first,) = self.least(self.comm.rank if failure else size)
        if first < size:
            kind = MemoryError if isinstance(failure, MemoryError) else ValueError
            kind, text = self.comm.bcast((kind, f"on rank {self.rank}, {failure}"), first)
            raise kind(text) from failure
