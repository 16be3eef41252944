"""Halos of many blocks: on one rank beside AMReX, if that is installed, and the time to make them.

AMReX's OpenMP threads spin after each call, and would take the cores from ours. So the two are
given a pause between their turns. They are compared on one thread each, and on all cores.
"""

import importlib
import importlib.util
import itertools
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import transports

from .halo_peers import world
from .ranks import on_ranks, steps_in_turns, timed
from .timing import Call, Row, in_turns

# Blocks along each axis, and their side. Nothing was tuned to the last two.
MESHES = [(1, 128), (2, 16), (4, 16), (4, 32), (8, 8), (3, 20), (6, 12)]
DEPTH = 2
SPINNING_SECONDS = 0.03  # after which OpenMP's threads sleep


def blocks(xp: Any) -> Iterator[Row]:
    if xp is np and importlib.util.find_spec("amrex"):
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            variables = {"OMP_NUM_THREADS": str(threads), "BESIDE_AMREX": "1"}
            yield from on_ranks(1, __name__, xp, variables)
    for ranks in (1, 4, 16, 64) if xp is np else (2,):
        yield from on_ranks(ranks, __name__, xp, side_by_side=True)


def rows(xp: Any) -> Iterator[Row]:
    transports.halo(world, [xp.zeros(3)], starts=[(world.rank,)])()  # a process's first takes more
    if "BESIDE_AMREX" in os.environ:
        amrex = importlib.import_module("amrex.space3d")
        amrex.initialize(["amrex.verbose=0"])
        for count, side in MESHES:
            yield from _beside_amrex(amrex, count, side)
    else:
        for count in (4, 10, 22) if xp is np else (4, 8):
            yield _uneven(xp, count)


def _beside_amrex(amrex: Any, count: int, side: int) -> Iterator[Row]:
    box = amrex.Box([0] * 3, [count * side - 1] * 3)
    boxes = amrex.BoxArray(box)
    boxes.max_size(side)
    fab = amrex.MultiFab(boxes, amrex.DistributionMapping(boxes), 1, DEPTH)
    geometry = amrex.Geometry(box, amrex.RealBox([0.0] * 3, [1.0] * 3), 0, [1] * 3)
    fill = partial(fab.fill_boundary, geometry.periodicity())
    starts = [tuple(each.validbox().small_end[axis] for axis in (2, 1, 0)) for each in fab]
    arrays = [np.array(fab.array(each), copy=False)[0] for each in fab]
    plans = []

    def make_and_step() -> None:
        plans.append(
            transports.halo(world, arrays, starts=starts, periods=[count * side] * 3, width=DEPTH)
        )
        plans[0]()

    def alone(call: Call, repeats: int) -> float:
        time.sleep(SPINNING_SECONDS)
        return timed(np, call, repeats)

    first, results = {}, []
    for name, call in {"AMReX": fill, "ours": make_and_step}.items():
        rng = np.random.default_rng(0)
        for array in arrays:
            array[...] = np.pad(rng.random([side] * 3), DEPTH)
        first[name] = alone(call, 1)
        results.append(np.array(arrays))
    if not np.array_equal(*results):
        raise SystemExit("wrong bytes for blocks")
    case, threads = f"{count**3}x{side}^3", os.environ["OMP_NUM_THREADS"]
    nbytes = 8 * len(arrays) * ((side + 2 * DEPTH) ** 3 - side**3)
    repeats = max(10, 100_000_000 // nbytes // 4)
    steps = {"ours": partial(alone, plans[0], repeats), "AMReX": partial(alone, fill, repeats)}
    yield Row(case, f"step {threads}t", nbytes, in_turns(dict(steps), 9))
    yield Row(case, f"first {threads}t", nbytes, dict(reversed(first.items())))


def _uneven(xp: Any, count: int) -> Row:
    """So many blocks along each axis, of 3 to 8 cells, which are dealt out in runs."""
    cuts = np.cumsum(np.random.default_rng(0).integers(3, 9, (3, count + 1)), axis=1)
    places = np.array_split(list(itertools.product(range(count), repeat=3)), world.size)[world.rank]
    starts, ends = (cuts[range(3), places + last] for last in (0, 1))
    arrays = [xp.zeros(shape) for shape in (ends - starts + 2).tolist()]
    periods, shift = (cuts[:, -1] - cuts[:, 0]).tolist(), itertools.count()

    def halo(moved: int) -> transports.Plan:
        return transports.halo(world, arrays, starts=starts + moved, periods=periods)

    ways = {"new": lambda: halo(1 + next(shift)), "asked": lambda: halo(0)(), "kept": halo(0)}
    note = f"{26 * count**3} pieces"
    return Row(f"{count**3} blocks", f"on {world.size}", 0, steps_in_turns(xp, ways, 3), note)
