"""Ping-pong between two ranks of this machine. Times are one way."""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .layouts import LAYOUTS, migrating
from .timing import Call, Row, finished, in_turns, noise

VIEWS = {
    "tiny-column": np.s_[:, 1:2],
    "face-x": np.s_[2:514, 2:514, 2:4],
    "face-y": np.s_[2:514, 2:4, 2:514],
    "particles": None,
    "fft-pencil": np.s_[:, :, 128:256],
}
Pair = tuple[Call, Call]  # a send and a receive


def exchanges(xp: Any) -> Iterator[Row]:
    launcher = Path(__file__).parents[1] / "scripts/mpirun.py"
    command = [sys.executable, str(launcher), "2", "-m", __name__, xp.__name__]
    # `os.environ` lacks the variables that our own MPI has set, which would confuse a new job.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as job:
        assert job.stdout
        lines = (line.lstrip("\0") for line in job.stdout)  # Open MPI ends a warning with one
        yield from (Row(*json.loads(line)) for line in lines if line.startswith('["'))
    if job.returncode:
        raise SystemExit("the two ranks failed")


def _rows(xp: Any) -> Iterator[Row]:
    if xp is not np:
        xp.cuda.Device().synchronize()  # a context must come before MPI starts
    from mpi4py import MPI

    import convertor
    import transports

    plain, ours = MPI.COMM_WORLD, transports.wrap(MPI.COMM_WORLD)
    other = 1 - plain.rank

    def through(comm: Any, message: Any) -> Pair:
        return lambda: comm.Send(message(), other), lambda: comm.Recv(message(), other)

    def compared(case: str, kind: str, nbytes: int, mine: Pair, peer: Pair, note: str) -> Row:
        trips = 2000 if nbytes < 2**16 and xp is np else 20 if nbytes < 2**24 else 3
        samplers = {
            name: partial(_one_way, plain, send, finished(xp, receive), trips)
            for name, (send, receive) in {"ours": mine, "peer": peer}.items()
        }
        return Row(case, kind, nbytes, in_turns(samplers, 11), f"beside {note}")

    if xp is np:
        dense = np.ones(128)
        pairs = (through(comm, lambda: dense) for comm in (ours, plain))
        yield compared("contiguous", "array", dense.nbytes, *pairs, "the plain communicator")

    for layout in (each for each in LAYOUTS if each.name in VIEWS):
        array, datatype = noise(xp, *layout.base), layout.datatype(MPI).Commit()
        where, rows = VIEWS[layout.name], xp.asarray(migrating())
        region = convertor.take(array, rows) if where is None else None
        mine = through(ours, lambda a=array, w=where, r=region: r or a[w])
        by_hand, note = _by_hand(xp, layout, array, datatype.size, ours._gpu_aware, plain)

        # Each way must deliver what the other one sends.
        wanted = array.copy()
        for send, receive in (mine[0], by_hand[1]), (by_hand[0], mine[1]):
            if plain.rank:
                array[rows if where is None else where] = 0
            receive() if plain.rank else send()
            if not xp.array_equal(array, wanted):
                raise SystemExit(f"wrong bytes for {layout.name}")
        del wanted

        yield compared(layout.name, "view", datatype.size, mine, by_hand, note)
        if xp is np:
            pairs = (through(comm, lambda m=[array, 1, datatype]: m) for comm in (ours, plain))
            yield compared(layout.name, "type", datatype.size, *pairs, "the plain communicator")


def _by_hand(
    xp: Any, layout: Any, array: Any, nbytes: int, aware: bool, comm: Any
) -> tuple[Pair, str]:
    (pack, unpack), other = layout.by_hand(xp), 1 - comm.rank
    packed = wire = xp.empty(nbytes // array.itemsize, array.dtype)
    before = after = lambda: None
    note = f"{xp.__name__} by hand"
    if xp is not np and aware:
        before, note = xp.cuda.get_current_stream().synchronize, f"{note}, CUDA-aware"
    elif xp is not np:
        wire = importlib.import_module("cupyx").empty_like_pinned(packed)
        before, after = partial(packed.get, out=wire), partial(packed.set, wire)
        note = f"{note}, pinned"

    def send() -> None:
        pack(array, packed), before(), comm.Send(wire, other)

    def receive() -> None:
        comm.Recv(wire, other), after(), unpack(array, packed)

    return (send, receive), note


def _one_way(comm: Any, send: Call, receive: Call, trips: int) -> float:
    first, second = (receive, send) if comm.rank else (send, receive)
    first(), second()
    start = time.perf_counter()
    for _ in range(trips):
        first(), second()
    return 1e6 * (time.perf_counter() - start) / trips / 2


if __name__ == "__main__":
    for row in _rows(importlib.import_module(sys.argv[1])):
        if sys.modules["mpi4py.MPI"].COMM_WORLD.rank == 0:
            print(json.dumps(row), flush=True)
