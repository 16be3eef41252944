"""A step of a halo's plan, forwards and as a reverse sum, beside its best peers."""

import importlib.util
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

import transports

from . import halo_peers
from .halo_peers import Halo, world
from .ranks import TWO_HOSTS, agreeing, has_two_hosts, on_ranks, steps_in_turns
from .timing import Call, Row

# The side of a rank's cube, and the depth of its ghosts.
ON_HOST = [(8, 1), (16, 1), (32, 2), (64, 2), (128, 3), (200, 1)]
ON_GPU = [(16, 1), (32, 2), (64, 2), (128, 3), (256, 2), (384, 2)]
# Some that nothing was tuned to, with whether they have edges and corners, and their dtype.
OTHERS = [(21, 3, False, "f8"), (45, 4, True, "f4"), (90, 1, True, "c16"), (150, 2, False, "i4")]


def plans(xp: Any) -> Iterator[Row]:
    if xp is not np:
        yield from on_ranks(1, __name__, xp)
    yield from on_ranks(2, __name__, xp, side_by_side=True)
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
    cubes = [(*cube, True, "f8") for cube in (ON_HOST if xp is np else ON_GPU)] + OTHERS
    for grid, (side, depth, corners, dtype) in itertools.product([False, True], cubes):
        if (grid and xp is not np) or (side > 64 and world.size > 2):
            continue
        halo = Halo(side, depth, corners, grid, dtype)
        case = f"{'grid' if grid else 'ring'}-{side}^3-{depth}-{dtype}"
        u = halo.field(xp, world.rank)
        nbytes = sum(u[piece.sent].nbytes for piece in halo.pieces())
        for operation, times in (_on_host if xp is np else _on_gpu)(comm, halo, u):
            yield Row(case, operation, nbytes, times)


def _on_host(comm: Any, halo: Halo, u: Any) -> Iterator[tuple[str, dict[str, float]]]:
    start, plan = u.copy(), planned(comm, halo, u, arrays=[u])
    plain = dict([*halo_peers.by_hand(halo, u), *halo_peers.derived(halo, u)])
    forth: dict[str, Call] = {"ours": plan, **plain}
    if len(set(world.allgather(os.uname().nodename))) > 1:
        yield "hosts", steps_in_turns(np, agreeing(forth, u, start))
        return
    if world.size > 2:
        yield f"on {world.size}", steps_in_turns(np, agreeing(forth, u, start))
        return

    back: dict[str, Call] = {"ours": plan.reversed(op="sum")}
    if importlib.util.find_spec("petsc4py"):
        for name, update, total in halo_peers.petsc(halo, u):
            forth[name] = update
            back |= {name: total} if total else {}
    others = {"via mpi": planned(comm, halo, u, via="mpi"), **dict(halo_peers.in_c(halo, u))}
    agreeing(forth | others, u, start), agreeing(back, u, start)
    sums = {f"{name}, sum": step for name, step in back.items()}
    times = steps_in_turns(np, forth | others | sums)
    yield "halo", {name: times[name] for name in forth}
    if "C" in times:
        yield "in C", {"ours": times["ours"], "C": times["C"]}
    yield "mpi", {"ours": times["via mpi"], **{name: times[name] for name in plain}}
    if len(back) > 1:
        yield "sum", {name: times[f"{name}, sum"] for name in back}
    yield "sum/fw", {"ours": times["ours, sum"], "forwards": times["ours"]}


def _on_gpu(comm: Any, halo: Halo, u: Any) -> Iterator[tuple[str, dict[str, float]]]:
    cupy = importlib.import_module("cupy")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        start, plan = u.copy(), planned(comm, halo, u)
        stream.begin_capture()
        plan()
        graph = stream.end_capture()
        update, total = halo_peers.with_cupy(halo, u)
        forth = agreeing({"ours": plan, "ours, graph": graph.launch, "CuPy": update}, u, start)
        back = agreeing({"ours": plan.reversed(op="sum"), "CuPy": total}, u, start)
        yield f"halo {world.size}", steps_in_turns(cupy, forth, 7)
        yield f"sum {world.size}", steps_in_turns(cupy, back, 7)
