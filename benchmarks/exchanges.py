"""Ping-pong between two ranks of this machine. Times are one way."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
import transports
from convertor.awareness import is_gpu_aware

from .layouts import LAYOUTS, migrating
from .ranks import on_ranks, steps_in_turns
from .timing import Call, Row, finished, noise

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
    plain = MPI.COMM_WORLD
    ours = {"ours, wrap": transports.wrap(plain), "ours, connect": transports.connect(plain)}
    for layout in (each for each in LAYOUTS if each.name in VIEWS):
        array, datatype = noise(xp, *layout.base), layout.datatype(MPI).Commit()
        where, rows = VIEWS[layout.name], xp.asarray(migrating())
        region = convertor.take(array, rows) if where is None else None
        view = partial(lambda a, w, r: r or a[w], array, where, region)
        ways = {name: through(comm, view) for name, comm in ours.items()}
        by_hand, note = _by_hand(xp, layout, array, datatype.size, is_gpu_aware("cuda"), plain)
        ways["by hand"] = by_hand
        if xp is np:
            ways["type"] = through(plain, partial(lambda m: m, [array, 1, datatype]))

        wanted = array.copy()
        for name, (send, receive) in ways.items():
            if plain.rank:
                array[rows if where is None else where] = 0
            receive() if plain.rank else send()
            if not xp.array_equal(array, wanted):
                raise SystemExit(f"wrong bytes for {layout.name}, {name}")
        del wanted
        yield Row(layout.name, "", datatype.size, ping_pong(xp, ways), note)


def through(comm: Any, message: Call) -> Pair:
    other = 1 - comm.rank
    return lambda: comm.Send(message(), other), lambda: comm.Recv(message(), other)


def ping_pong(xp: Any, ways: dict[str, Pair]) -> dict[str, float]:
    def round_trip(send: Call, receive: Call) -> Call:
        receive = finished(xp, receive)
        first, second = (receive, send) if MPI.COMM_WORLD.rank else (send, receive)
        return lambda: (first(), second())

    times = steps_in_turns(xp, {name: round_trip(*pair) for name, pair in ways.items()}, 11)
    return {name: time / 2 for name, time in times.items()}


def _by_hand(
    xp: Any, layout: Any, array: Any, nbytes: int, aware: bool, comm: Any
) -> tuple[Pair, str]:
    (pack, unpack), other = layout.by_hand(xp), 1 - comm.rank
    packed = wire = xp.empty(nbytes // array.itemsize, array.dtype)
    before = after = lambda: None
    note = xp.__name__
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
