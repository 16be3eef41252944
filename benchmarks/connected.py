"""`connect` beside `wrap`, from 8 B to 256 MiB; and its `Alltoallw` beside mpi4py's."""

import itertools
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports

from .exchanges import ping_pong, through
from .ranks import TWO_HOSTS, has_two_hosts, on_ranks, steps_in_turns
from .timing import Row

SIZES = [8, 256, 8 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 32 << 20, 256 << 20]
RUNS = {"dense": None, "8 B runs": 1, "4 KiB runs": 512}  # in doubles, with gaps as long

world = MPI.COMM_WORLD


def connected(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp)
    if xp is np and has_two_hosts():
        yield from on_ranks(2, __name__, xp, TWO_HOSTS)


def rows(xp: Any) -> Iterator[Row]:
    comms = {"ours": transports.connect(world), "wrap": transports.wrap(world.Dup())}
    note = f"{len(set(world.allgather(os.uname().nodename)))} host(s)"
    for (case, run), nbytes in itertools.product(RUNS.items(), SIZES):
        if nbytes < 16 * (run or 0):
            continue
        arrays = [xp.full(nbytes // (4 if run else 8), value) for value in (world.rank + 1.0, 0.0)]
        out, into = (each.reshape(-1, 2, run)[:, 0] if run else each for each in arrays)
        for name, comm in comms.items():
            into[...] = 0
            _exchange(comm, out, into)
            if not (into == 2 - world.rank).all():
                raise SystemExit(f"wrong bytes for {case}, {name}")
        ways = {name: through(comm, lambda view=into: view) for name, comm in comms.items()}
        yield Row(case, "ping", nbytes, ping_pong(xp, ways), note)
        steps = {name: partial(_exchange, comm, out, into) for name, comm in comms.items()}
        yield Row(case, "both", nbytes, steps_in_turns(xp, steps, 7), note)
    for nbytes in [64, *SIZES[2:-1]] if xp is np else ():
        yield Row("Alltoallw", "", nbytes, _all_to_all(comms["ours"], nbytes), note)


def _exchange(comm: Any, out: Any, into: Any) -> None:
    other = 1 - world.rank
    transports.Request.Waitall([comm.Irecv(into, other), comm.Isend(out, other)])


def _all_to_all(comm: Any, nbytes: int) -> dict[str, float]:
    """A transpose of blocks of that size: from columns of a matrix into rows."""
    n = int((nbytes // 8) ** 0.5 // 2 * 2)
    m = nbytes // 8 // n
    wide, tall = np.full((n, 2 * m), world.rank + 1.0), np.zeros((2 * n, m))
    columns = [MPI.DOUBLE.Create_subarray(wide.shape, (n, m), (0, i * m)).Commit() for i in (0, 1)]
    lines = [MPI.DOUBLE.Create_subarray(tall.shape, (n, m), (i * n, 0)).Commit() for i in (0, 1)]
    messages = [wide, [1, 1], [0, 0], columns], [tall, [1, 1], [0, 0], lines]
    comm.Alltoallw(*messages)
    if not (tall.reshape(2, -1) == [[1], [2]]).all():
        raise SystemExit("wrong bytes for Alltoallw")
    ways = {"ours": comm, "mpi4py": world}
    return steps_in_turns(np, {k: partial(way.Alltoallw, *messages) for k, way in ways.items()})
