"""Threads that pack and send at once, each under its own tag."""

from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.threads import together
from transports.node import pending

pytestmark = pytest.mark.skipif(
    MPI.Query_thread() < MPI.THREAD_MULTIPLE, reason="this MPI serves one thread at a time"
)
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
RIGHT, LEFT = (RANK + 1) % SIZE, (RANK - 1) % SIZE


@pytest.mark.parametrize("freed", [False, True])
def test_messages_of_many_sizes(comm, freed):
    def work(thread):
        for step in range(60):
            u = np.zeros((7 ** (step % 6) + thread, 2))
            u[:, 0] = RANK * 1000 + thread * 100 + step
            send, receive = comm.Isend(u[:, 0], RIGHT, thread), comm.Irecv(u[:, 1], LEFT, thread)
            send.Free() if freed else None
            transports.Request.Waitall([send, receive])
            assert (u[:, 1] == LEFT * 1000 + thread * 100 + step).all()

    together(work, 3)
    comm.Barrier()


def test_a_plan_for_each_thread(plain):
    comms = [transports.wrap(plain.Dup()) for _ in range(3)]

    def work(thread):
        u = np.zeros((5000, 2))
        for _ in range(3):
            plan = comms[thread].Exchange_init([(u[:, 0], RIGHT)], [(u[:, 1], LEFT)])
            for step in range(10):
                u[:, 0] = RANK * 1000 + thread * 100 + step
                plan()
                assert (u[:, 1] == LEFT * 1000 + thread * 100 + step).all()

    together(work, 3)
    for comm in comms:
        comm.Free()


def test_threads_do_each_pending_call_once():
    calls = []

    def work(_):
        for _ in range(20_000):
            pending.add_call(partial(calls.append, None))
            pending.sweep()

    together(work, 3)
    pending.sweep()
    assert len(calls) == 60_000
