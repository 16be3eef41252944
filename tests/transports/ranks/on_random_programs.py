"""Seeded programs that mix plans, `connect`, plain blocking MPI, threads and garbage collection.

All ranks draw the same actions from `shared`. Each draws from `own` what a correct program may do
alone: its delays, its order of waits, and how and when it lets go of things. A hang ends at the
job's time limit. FUZZ_SEED and PROGRAMS choose other seeds, and more.
"""

import gc
import os
import random
import time

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.places import needs, put
from tests.support.threads import together
from tests.transports.ranks.on_messages import RANK, SIZE
from transports.core.transfer import count_abandoned
from transports.node import pending

FIRST_SEED, PROGRAMS = int(os.environ.get("FUZZ_SEED", 0)), int(os.environ.get("PROGRAMS", 6))
ACTIONS = 60
LENGTHS = 1, 300, 20_000, 300_000  # the last takes every route of `connect`


class Cycle:
    """Garbage that only the collector frees, in any thread."""

    def __init__(self, *things):
        self.things, self.itself = things, self


class Shift:
    """Each rank's first column goes to the second column of a rank further on."""

    def __init__(self, shared, places):
        self.array = put(np.zeros((shared.choice(LENGTHS), 2)), shared.choice(places))
        self.sent, self.received = self.array[:, 0], self.array[:, 1]
        distance = shared.randrange(1, max(2, SIZE))
        self.dest, self.source = (RANK + distance) % SIZE, (RANK - distance) % SIZE
        self.number = shared.randrange(10**6)

    def fill(self):
        self.number += 1
        self.sent[...] = self.number * SIZE + RANK

    def check(self):
        # No message would move while CuPy waited for the stream, and so for a peer.
        convertor.copy(values := np.empty(len(self.received)), self.received)
        assert (values == self.number * SIZE + self.source).all()


class Program:
    def __init__(self, seed, plain, places):
        self.shared, self.own = random.Random(seed), random.Random(f"{seed} {RANK}")
        self.plain, self.places = plain, places
        self.connected = transports.connect(plain)
        self.plans = []  # each with its `Shift`
        self.unchecked = []  # shifts that were left to complete in the background

    def run(self):
        actions = [self.make, self.make, self.step, self.step, self.step, self.drop, self.send]
        actions += [self.send, self.block, self.reconnect]
        for _ in range(ACTIONS):
            self.dawdle()
            self.shared.choice(actions)()
        self.plain.Barrier()
        self.connected.Free()

    def dawdle(self):
        match self.own.randrange(30):
            case 0 | 1 | 2 | 3:
                time.sleep(self.own.uniform(0, 0.003))
            case 4 | 5:
                gc.collect(1)
            case 6:
                pending.trim(time.monotonic())

    def make(self):
        comm = self.shared.choice([transports.wrap(self.plain), self.connected])
        shift, via = Shift(self.shared, self.places), self.shared.choice([None, None, "mpi"])
        pieces = [(shift.sent, shift.dest)], [(shift.received, shift.source)]
        self.plans.append((comm.Exchange_init(*pieces, via=via), shift))

    def step(self):
        """One rank starts only once its large message has been received, by a rank that waits."""
        chosen = [each for each in self.plans if self.shared.random() < 0.6]
        sender, receiver = self.shared.randrange(SIZE), self.shared.randrange(SIZE)
        large, request = np.zeros(200_000), MPI.REQUEST_NULL
        if receiver == RANK:
            request = self.plain.Irecv(large, sender)
        if sender == RANK:
            self.dawdle()
            self.plain.Ssend(np.ones_like(large), receiver)
        for plan, shift in chosen:
            shift.fill()
            plan.Start()
        if self.shared.random() < 0.3:
            self.shared.choice([self.block, self.send])()
        for plan, shift in self.own.sample(chosen, len(chosen)):
            self.dawdle()
            plan.Wait()
            shift.check()
        request.Wait()
        assert receiver != RANK or large.all()

    def drop(self):
        if not self.plans:
            return
        plan, shift = self.plans.pop(self.shared.randrange(len(self.plans)))
        if self.shared.random() < 0.5:
            shift.fill()
            plan.Start()
            self.unchecked.append(shift)
        self.let_go(plan)

    def let_go(self, request):
        match self.own.randrange(3):
            case 0:
                request.Free()
            case 1:
                Cycle(request)

    def send(self):
        shift, comm = Shift(self.shared, self.places), self.connected
        shift.fill()
        send = comm.Isend(shift.sent, shift.dest)
        receive = comm.Irecv(shift.received, shift.source)
        if self.shared.random() < 0.5:
            self.block()
        self.dawdle()
        if self.own.random() < 0.7:
            transports.Request.Waitall([receive, send])
            shift.check()
        else:
            self.let_go(send), self.let_go(receive)
            self.unchecked.append(shift)

    def block(self):
        ranks = np.full(self.shared.choice(LENGTHS), RANK)
        self.plain.Allreduce(MPI.IN_PLACE, ranks, MPI.MAX)
        assert (ranks == SIZE - 1).all()

    def reconnect(self):
        old, self.connected = self.connected, transports.connect(self.plain)
        old.Free() if self.shared.random() < 0.7 else Cycle(old)


@pytest.fixture
def eager_collector():
    thresholds = gc.get_threshold()
    gc.collect(), gc.freeze()  # so that a collection takes no time
    gc.set_threshold(50, 2, 2)
    yield
    gc.set_threshold(*thresholds)
    gc.unfreeze()


@pytest.mark.parametrize(
    "places",
    [
        pytest.param(each, marks=needs(*each), id=each[-1])
        for each in (["host"], ["host", "device"])
    ],
)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + PROGRAMS))
def test_programs_of_plans_and_connect_end(eager_collector, seed, places):
    # Threads would queue their waits for peers on one stream, in another order on each rank.
    has_threads = seed % 2 and "device" not in places and MPI.Query_thread() == MPI.THREAD_MULTIPLE
    comms = [MPI.COMM_WORLD.Dup() for _ in range(2 if has_threads else 1)]
    programs = [Program(f"{seed} {number}", comm, places) for number, comm in enumerate(comms)]
    together(lambda number: programs[number].run(), len(programs))
    gc.collect()
    while count_abandoned():
        transports.wrap(MPI.COMM_WORLD).Iprobe()
    for program in programs:
        for shift in program.unchecked:
            shift.check()
    MPI.COMM_WORLD.Barrier()
    for comm in comms:
        comm.Free()
