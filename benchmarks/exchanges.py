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
from unittest import mock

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
    """Through `wrap`."""
    return _on_two_ranks(xp, "wrap")


def connected(xp: Any) -> Iterator[Row]:
    """Through `connect`."""
    return _on_two_ranks(xp, "connect")


def _on_two_ranks(xp: Any, way: str) -> Iterator[Row]:
    launcher = Path(__file__).parents[1] / "scripts/mpirun.py"
    command = [sys.executable, str(launcher), "2", "-m", __name__, xp.__name__, way]
    # `os.environ` lacks the variables that our own MPI has set, which would confuse a new job.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as job:
        assert job.stdout
        lines = (line.lstrip("\0") for line in job.stdout)  # Open MPI ends a warning with one
        yield from (Row(*json.loads(line)) for line in lines if line.startswith('["'))
    if job.returncode:
        raise SystemExit("the two ranks failed")


def _rows(xp: Any, way: str) -> Iterator[Row]:
    if xp is not np:
        xp.cuda.Device().synchronize()  # a context must come before MPI starts
    from mpi4py import MPI

    import convertor
    import transports

    plain, ours = MPI.COMM_WORLD, transports.wrap(MPI.COMM_WORLD)
    other, aware = 1 - plain.rank, ours._gpu_aware
    if way == "connect":  # which is to need no CUDA-aware MPI
        ours = transports.connect(plain, gpu_aware=False)
        with mock.patch.dict(os.environ, CONVERTOR_SAME_NODE="0"):
            apart = transports.connect(plain, gpu_aware=False)

    def through(comm: Any, message: Any) -> Pair:
        return lambda: comm.Send(message(), other), lambda: comm.Recv(message(), other)

    def compared(
        case: str, kind: str, nbytes: int, mine: Pair, peer: Pair, note: str, **more: Pair
    ) -> Row:
        trips = 2000 if nbytes < 2**16 and xp is np else 20 if nbytes < 2**24 else 3
        samplers = {
            name: partial(_one_way, plain, send, finished(xp, receive), trips)
            for name, (send, receive) in {"ours": mine, "peer": peer, **more}.items()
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
        view = partial(lambda a, w, r: r or a[w], array, where, region)
        mine, typed = through(ours, view), partial(lambda m: m, [array, 1, datatype])
        by_hand, note = _by_hand(xp, layout, array, datatype.size, aware, plain)

        # Each way must deliver what the other one sends, where they can talk to each other.
        wanted, crossed = array.copy(), [(mine[0], by_hand[1]), (by_hand[0], mine[1])]
        for send, receive in crossed if way == "wrap" else [mine, through(apart, view), by_hand]:
            if plain.rank:
                array[rows if where is None else where] = 0
            receive() if plain.rank else send()
            if not xp.array_equal(array, wanted):
                raise SystemExit(f"wrong bytes for {layout.name}")
        del wanted

        row = partial(compared, layout.name, nbytes=datatype.size)
        if way == "connect" and xp is np:
            derived = through(plain, typed)
            yield row("view", mine=mine, peer=by_hand, note=f"{note}, and a datatype", type=derived)
            yield row(
                "type", mine=through(ours, typed), peer=by_hand, note="the same", type=derived
            )
            continue
        yield row("view", mine=mine, peer=by_hand, note=note)
        if xp is np:
            pairs = {"mine": through(ours, typed), "peer": through(plain, typed)}
            yield row("type", **pairs, note="the plain communicator")
        elif way == "connect":
            dense = through(plain, partial(np.asarray, noise(np, (datatype.size,), "u1")))
            yield row("apart", mine=through(apart, view), peer=dense, note="a dense host send")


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
    for row in _rows(importlib.import_module(sys.argv[1]), sys.argv[2]):
        if sys.modules["mpi4py.MPI"].COMM_WORLD.rank == 0:
            print(json.dumps(row), flush=True)
