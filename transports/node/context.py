"""A private communicator, and the collective calls that set up plans and `connect` on it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.tables import load_modules

from . import pending
from .keyvals import keyval
from .peers import Node
from .retiring import Retired, Retirement
from .rounds import EXCHANGE_TAGS, ROUND_TAGS, Gathering, Reduction, SparseExchange
from .waiting import probe_on

MIGRATION_TAG = ROUND_TAGS
FIRST_TAG = MIGRATION_TAG + 1  # of plans

retirement = Retirement(most=256)  # MPICH has 2048 communicators


class Grid(NamedTuple):
    """The topology of a Cartesian communicator, by axis."""

    dims: list[int]
    periods: list[int]  # whether it is periodic
    coords: list[int]  # of this rank


class Context:
    """A private intracommunicator, `comm`, which lasts as long as the program's or any plan.

    Making it is collective.
    """

    def __init__(self, comm: MPI.Comm) -> None:
        pending.finish_with_mpi()
        pending.sweep()
        load_modules()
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
        is_grid = comm.Get_topology() == MPI.CART
        self.grid = Grid(*MPI.Cartcomm(comm).Get_topo()) if is_grid else Grid([], [], [])
        self.nccl: Any = None
        # For each framework that runs steps later, on a thread of its own, a wait for those.
        self.dispatchers: list[Callable[[], None]] = []
        self._exchanges, self._numbers = count(), count()
        # They start at random, since MPI may hand a freed communicator's messages to a new one.
        self._tags = count(name)
        self._tags_end: Any = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)

    @staticmethod
    def of(comm: MPI.Comm) -> Context:
        """That of a communicator's plans. The first call on a communicator is collective."""
        if (context := comm.Get_attr(key := keyval(MPI.Comm))) is None:
            comm.Set_attr(key, context := Context(comm))
        assert isinstance(context, Context)
        return context

    def wait_for_dispatched(self) -> None:
        """Come before a call that communicates, so that all calls run in the program's order."""
        for wait in self.dispatchers:
            wait()

    def new_tag(self) -> int:
        """A plan's own. Tags come round again, which is harmless since plans start in one order."""
        return FIRST_TAG + next(self._tags) % int(self._tags_end - FIRST_TAG)

    def new_number(self) -> int:
        """One that names something which all ranks make together."""
        return next(self._numbers)

    def raise_on_all_ranks(self, numbers: Sequence[int] = ()) -> Reduction:
        """If the block fails on any rank, every rank raises the first one's error."""
        return Reduction(self.comm, self.rank, numbers)

    def exchanging(self, numbers: Sequence[int] = ()) -> SparseExchange:
        return SparseExchange(self.comm, self.rank, numbers, self.next_exchange_tag())

    def next_exchange_tag(self) -> int:
        """That of messages from any source, which all ranks receive around one reduction."""
        return next(self._exchanges) % EXCHANGE_TAGS

    def gathering(self) -> Gathering:
        return Gathering(self.comm, self.rank)

    def sparse_exchange(self, objects_by_rank: dict[int, Any]) -> dict[int, Any]:
        """Send an object to each of some ranks, and return those that were sent to this one."""
        with self.exchanging() as exchange:
            exchange.letters = objects_by_rank
        return exchange.letters

    def allreduce_min(self, *numbers: int) -> list[int]:
        """For each of the numbers, the least that any rank has given."""
        with self.raise_on_all_ranks(numbers) as reduction:
            pass
        return reduction.numbers


def _free_all(comms: dict[int, MPI.Comm]) -> None:
    for comm in comms.values():
        comm.free()
