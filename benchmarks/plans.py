"""A step of a plan for a halo, beside its peers. Every way's result is checked."""

import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import transports

from . import halo_peers
from .halo_peers import Halo, world
from .ranks import TWO_HOSTS, has_two_hosts, on_ranks, steps_in_turns
from .timing import Row

# The side of a rank's cube, the depth of its ghosts, and whether it has edges and corners.
CUBES = [(8, 1, False), (16, 1, True), (21, 3, False), (32, 2, True), (64, 2, True)]
CUBES += [(100, 1, True), (128, 1, False), (128, 3, True), (256, 2, True)]


def plans(xp: Any) -> Iterator[Row]:
    if xp is not np:
        yield from on_ranks(1, __name__, xp)
    yield from on_ranks(2, __name__, xp)
    if xp is np and has_two_hosts():
        yield from on_ranks(2, __name__, xp, TWO_HOSTS)
    if xp is np and (cores := os.cpu_count() or 1) <= 16:
        yield from on_ranks(4 * cores, __name__, xp)


def planned(comm: Any, halo: Halo, u: Any, **options: Any) -> transports.Plan:
    pieces = halo.pieces()
    sends = [(u[piece.sent], piece.dest) for piece in pieces]
    receives = [(u[piece.ghost], piece.source) for piece in pieces]
    plan: transports.Plan = comm.Exchange_init(sends, receives, **options)
    return plan


def rows(xp: Any) -> Iterator[Row]:
    comm = transports.wrap(world.Dup())
    hosts = len(set(world.allgather(os.uname().nodename)))
    grids = [False, True] if xp is np else [False]
    for grid, cube in itertools.product(grids, CUBES if world.size <= 2 else CUBES[:5]):
        halo = Halo(*cube, grid)
        u, wanted = halo.field(xp, world.rank), halo.field(xp, world.rank)
        fields = {rank: halo.field(xp, rank) for rank in halo.sides()[1]}
        for piece in halo.pieces():
            wanted[piece.ghost] = fields[piece.source][piece.sent]
        steps = {"ours": planned(comm, halo, u), **dict(halo_peers.by_hand(halo, u, xp))}
        if xp is np:
            steps |= halo_peers.derived(halo, u)
            if importlib.util.find_spec("petsc4py") and hosts == 1 and world.size == 2:
                steps |= halo_peers.petsc(halo, u)
        case = f"{'grid' if grid else 'ring'}-{halo.side}^3-{halo.depth}-{len(halo.pieces())}"
        for name, step in steps.items():
            u[...] = halo.field(xp, world.rank)
            step()
            if not xp.array_equal(u, wanted):
                sys.exit(f"wrong bytes for {case}, {name}")
        nbytes = sum(u[piece.sent].nbytes for piece in halo.pieces())
        place = f"on {world.size}" if hosts == 1 else "hosts"
        yield Row(case, place, nbytes, steps_in_turns(xp, steps))
