"""A private communicator, and the collective calls that set up plans and `connect` on it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from mpi4py import MPI

from . import pending
from .keyvals import keyval
from .peers import Node
from .retiring import Retired, Retirement
from .waiting import probe_on, wait_until

SET_UP_TAGS = 2  # in turn, since a rank may be one round ahead of another
MIGRATION_TAG = SET_UP_TAGS
FIRST_TAG = MIGRATION_TAG + 1  # of plans

retirement = Retirement(most=256)  # MPICH has 2048 communicators


class Context:
    """A private intracommunicator, `comm`, which lasts as long as the program's or any plan.

    Making it is collective.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        pending.finish_with_mpi()
        pending.sweep()
        self.rank = comm.Get_rank()  # as the program names this rank
        self.ranks: Sequence[int] = range(comm.Get_size())  # in `comm`, by the program's names
        if comm.Is_inter():
            self.comm = MPI.Intercomm(comm).Merge()
            remote, both = MPI.Intercomm(comm).Get_remote_group(), self.comm.Get_group()
            self.ranks = remote.Translate_ranks(None, both)
            remote.Free()
            both.Free()
        else:
            self.comm = MPI.Intracomm(comm).Dup()
        self.size = self.comm.size
        self.owned: dict[int, MPI.Comm] = {id(self): self.comm}  # freed with it, in this order
        name = retirement.free_agreed(self.comm)
        retired = Retired(name, self.size, partial(_free_all, self.owned))
        if not probe_on(self.comm):
            weakref.finalize(self, retirement.waiting.append, retired).atexit = False
        self.node = Node(self.comm)
        self.nccl: Any = None
        self.wrapped: dict[bool | None, Any] = {}  # `comm`, by its gpu_aware
        self._rounds, self._tags = count(), count()

    @staticmethod
    def of(comm: MPI.Comm) -> Context:
        """That of a communicator's plans. The first call on a communicator is collective."""
        if (context := comm.Get_attr(key := keyval(MPI.Comm))) is None:
            comm.Set_attr(key, context := Context(comm))
        assert isinstance(context, Context)
        return context

    def new_tag(self) -> int:
        """A plan's own. Tags come round again, which is harmless since plans start in one order."""
        most = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        assert isinstance(most, int)
        return FIRST_TAG + next(self._tags) % (most - FIRST_TAG)

    def sparse_exchange(self, objects_by_rank: dict[int, Any]) -> dict[int, Any]:
        """Send an object to each of some ranks, and return those that were sent to this one.

        This is Hoefler, Siebert and Lumsdaine's NBX: once its synchronous sends are complete, a
        rank joins a barrier, and it receives until that ends.
        """
        tag, status, received = next(self._rounds) % SET_UP_TAGS, MPI.Status(), {}

        def receive_until(requests: list[MPI.Request]) -> bool:
            while message := self.comm.improbe(MPI.ANY_SOURCE, tag, status):
                received[status.source] = message.recv()
            return MPI.Request.Testall(requests)

        sends = [self.comm.issend(each, rank, tag) for rank, each in objects_by_rank.items()]
        wait_until(partial(receive_until, sends))
        wait_until(partial(receive_until, [self.comm.Ibarrier()]))
        return received

    def allreduce_min(self, *numbers: int) -> list[int]:
        """For each of the numbers, the least that any rank has given."""
        values = np.array(numbers, np.int64)
        wait_until(self.comm.Iallreduce(MPI.IN_PLACE, values, MPI.MIN).Test)
        pending.sweep(informed=True)
        return list(values.tolist())

    @contextmanager
    def raise_on_all_ranks(self) -> Iterator[None]:
        """If the block fails on any rank, every rank raises the first one's error."""
        failure, size = None, self.size
        try:
            yield
        except Exception as error:
            failure = error
        (first,) = self.allreduce_min(self.comm.rank if failure else size)
        if first < size:
            kind = MemoryError if isinstance(failure, MemoryError) else ValueError
            kind, text = self.comm.bcast((kind, f"on rank {self.rank}, {failure}"), first)
            raise kind(text) from failure


def _free_all(comms: dict[int, MPI.Comm]) -> None:
    for comm in comms.values():
        comm.free()
