"""What the checks cost a call that mpi4py could serve: on `wrap`, and on the plain object."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import transports

from .ranks import on_ranks, steps_in_turns
from .timing import Row

world = MPI.COMM_WORLD
peer = (world.rank + 1) % world.size
COUNTS = 4, 512, 4096, 1 << 17  # of doubles


def overheads(xp: Any) -> Iterator[Row]:
    for ranks in 1, 2:
        yield from on_ranks(ranks, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    cart = world.Create_cart([world.size], periods=[True])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(world.bcast(folder), "data")
        file = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_RDWR)
        file.Set_size(16 * max(COUNTS))
        win = MPI.Win.Allocate(8 * max(COUNTS), 8, comm=world)
        for count in COUNTS:
            groups = (cart, on_communicator(count)), (file, on_file(count)), (win, on_window(count))
            for plain, calls in groups:
                ways = {"ours": transports.wrap(plain), "mpi4py": plain}
                for name, call in calls.items():
                    times = steps_in_turns(xp, {key: partial(call, ways[key]) for key in ways})
                    yield Row(name, f"on {world.size}", 8 * count, times, f"{count} doubles")
        win.Free(), file.Close()


def on_communicator(count: int) -> dict[str, Callable[[Any], object]]:
    a, b = both = np.ones((2, count))
    columns = [
        MPI.DOUBLE.Create_subarray((count, 2), (count, 1), (0, at)).Commit() for at in (0, 1)
    ]

    def blocking(comm: Any) -> None:
        request = MPI.Comm.Isend(comm, a, peer)
        comm.Recv(b, peer)
        request.Wait()

    def neighbours(comm: Any) -> None:
        comm.Ineighbor_alltoall(a, b).Wait()

    def objects(comm: Any) -> None:
        MPI.Request.waitall([comm.irecv(16 * count + 200, peer), comm.isend(a, peer)])

    return {
        "Recv": blocking,
        "Sendrecv": lambda comm: comm.Sendrecv(a, peer, 0, b, peer),
        "Sendrecv, list": lambda comm: comm.Sendrecv([a, MPI.DOUBLE], peer, 0, [b, MPI.DOUBLE]),
        "Sendrecv, types": lambda c: c.Sendrecv(
            [both, 1, columns[0]], peer, 0, [both, 1, columns[1]]
        ),
        "Irecv, Isend": lambda comm: MPI.Request.Waitall(
            [comm.Irecv(b, peer), comm.Isend(a, peer)]
        ),
        "Allreduce": lambda comm: comm.Allreduce(a, b),
        "Iallreduce": lambda comm: comm.Iallreduce(a, b).Wait(),
        "Ineighbor_alltoall": neighbours,
        "irecv, isend": objects,
    }


def on_file(count: int) -> dict[str, Callable[[Any], object]]:
    a, at = np.ones(count), 8 * count * world.rank
    return {
        "Write_at": lambda file: file.Write_at(at, a),
        "Read_at": lambda file: file.Read_at(at, a),
        "Read_at_all": lambda file: file.Read_at_all(at, a),
    }


def on_window(count: int) -> dict[str, Callable[[Any], object]]:
    a = np.ones(count)
    return {"Lock, Put, Unlock": lambda win: (win.Lock(peer), win.Put(a, peer), win.Unlock(peer))}
