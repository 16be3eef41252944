"""Ping-pong between two ranks of this machine. Times are one way."""

import importlib
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
import transports
from convertor.awareness import is_gpu_aware

from .layouts import LAYOUTS, migrating
from .ranks import on_ranks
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
    return on_ranks(2, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    plain, ours = MPI.COMM_WORLD, transports.wrap(MPI.COMM_WORLD)
    other, aware = 1 - plain.rank, is_gpu_aware("cuda")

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
        contiguous = np.ones(128)
        pairs = (through(comm, lambda: contiguous) for comm in (ours, plain))
        yield compared("contiguous", "array", contiguous.nbytes, *pairs, "the plain communicator")

    for layout in (each for each in LAYOUTS if each.name in VIEWS):
        array, datatype = noise(xp, *layout.base), layout.datatype(MPI).Commit()
        where, rows = VIEWS[layout.name], xp.asarray(migrating())
        region = convertor.take(array, rows) if where is None else None
        view = partial(lambda a, w, r: r or a[w], array, where, region)
        mine, typed = through(ours, view), partial(lambda m: m, [array, 1, datatype])
        by_hand, note = _by_hand(xp, layout, array, datatype.size, aware, plain)

        # Each way must deliver what the other one sends.
        wanted = array.copy()
        for send, receive in (mine[0], by_hand[1]), (by_hand[0], mine[1]):
            if plain.rank:
                array[rows if where is None else where] = 0
            receive() if plain.rank else send()
            if not xp.array_equal(array, wanted):
                raise SystemExit(f"wrong bytes for {layout.name}")
        del wanted

        row = partial(compared, layout.name, nbytes=datatype.size)
        yield row("view", mine=mine, peer=by_hand, note=note)
        if xp is np:
            pairs = {"mine": through(ours, typed), "peer": through(plain, typed)}
            yield row("type", **pairs, note="the plain communicator")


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
