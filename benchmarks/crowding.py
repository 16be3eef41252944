"""Uneven steps that exchange rows, where ranks share their cores with workers or each other."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports

from .ranks import on_ranks, timed
from .timing import Call, Row, in_turns

STEPS = 300  # in a sample, which must span many time slices
WORKER = "import time\nend = time.monotonic() + 300\nwhile time.monotonic() < end: pass"

world = MPI.COMM_WORLD


def crowding(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp)
    if (cores := os.cpu_count() or 1) <= 16:
        yield from on_ranks(4 * cores, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cpus[world.rank % len(cpus)]])  # which a worker inherits
    cart, u = world.Create_cart([world.size], periods=[True]), np.ones((66, 64))
    ways = {
        "ours, plan": transports.halo(cart, u),
        "ours, wrap": partial(_by_hand, transports.wrap(cart), transports.Request.Waitall, u),
        "mpi4py": partial(_by_hand, cart, MPI.Request.Waitall, u),
    }
    samplers = {name: partial(_sample, way) for name, way in ways.items()}
    yield Row("alone", f"on {world.size}", 2 * u[0].nbytes, in_turns(dict(samplers), 9))
    if world.size == 2:
        with subprocess.Popen([sys.executable, "-c", WORKER]) as worker:
            times = in_turns(dict(samplers), 9)
            worker.kill()
        yield Row("beside a worker", "on 2", 2 * u[0].nbytes, times)


def _by_hand(comm: Any, wait: Any, u: Any) -> None:
    low, high = comm.Shift(0, 1)
    receives = [comm.Irecv(u[0], low, 0), comm.Irecv(u[-1], high, 1)]
    wait([*receives, comm.Isend(u[-2], high, 0), comm.Isend(u[1], low, 1)])


def _sample(exchange: Call) -> float:
    work = iter(np.random.default_rng(world.rank).integers(2000, 8000, STEPS).tolist())
    return timed(np, lambda: (sum(range(next(work))), exchange()), STEPS)
