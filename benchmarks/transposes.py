"""`redistribute` on two ranks, from slabs along a cube's first axis to slabs along its second."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype

import transports

from .halo_peers import reachable, world
from .ranks import TWO_HOSTS, agreeing, has_two_hosts, on_ranks, steps_in_turns
from .timing import Call, Row

CUBES = [(32, "c16"), (64, "c16"), (128, "c16"), (256, "c16")]
OTHERS = [(50, "f8"), (90, "c8"), (210, "f4")]  # that nothing was tuned to


def transposes(xp: Any) -> Iterator[Row]:
    yield from on_ranks(2, __name__, xp, side_by_side=True)
    if xp is np and has_two_hosts():
        yield from on_ranks(2, __name__, xp, TWO_HOSTS)


def rows(xp: Any) -> Iterator[Row]:
    are_apart = len(set(world.allgather(os.uname().nodename))) > 1
    for n, dtype in CUBES + OTHERS:
        half, start, case = n // 2, n // 2 * world.rank, f"{n}^3-{dtype}"
        src = (xp.arange(half * n * n).reshape(half, n, n) % 9973 + world.rank / 2).astype(dtype)
        dst = xp.ones((n, half, n), dtype)
        make = partial(transports.redistribute, world, src, (start, 0, 0), dst, (0, start, 0))
        make().Free()  # since a communicator's first plan takes more

        before = _resident_bytes()
        plan = make()
        back = plan.reversed()
        plan(), back(), plan(), back(), world.Barrier()
        note = f"{world.allreduce(_resident_bytes() - before, MPI.MAX) / 2**20:.1f} MiB more"

        peers = {"by hand": partial(_by_hand, xp, src, dst, xp.empty((2, half, half, n), dtype))}
        others: dict[str, Call] = {}
        if xp is np:
            peers["Alltoallw"] = partial(_by_types, src, dst, _types(src, dst))
        if xp is np and not are_apart:
            others = {"mpi": make(via="mpi"), "Start": lambda p=plan: (p.Start(), p.Wait())}
        times = steps_in_turns(xp, agreeing({"ours": plan} | peers | others, dst, 0), 9)
        theirs = {name: times[name] for name in peers}
        operation = "hosts" if are_apart else "plan()"
        yield Row(case, operation, src.nbytes, {"ours": times["ours"]} | theirs, note * (xp is np))
        for name in others:
            yield Row(case, name, src.nbytes, {"ours": times[name]} | theirs)
        if others:
            yield from _once(case, src, dst)


def _once(case: str, src: Any, dst: Any) -> Iterator[Row]:
    """A plan that is made, run once and freed: one that was asked for before, and a new one."""
    start, shifts = len(src) * world.rank, count(1)

    def once(shift: int) -> None:
        with transports.redistribute(world, src, (start, 0, shift), dst, (0, start, shift)) as plan:
            plan()

    for name, step in ("again", partial(once, 0)), ("new", lambda: once(next(shifts))):
        ways = {"ours": step, "Alltoallw": partial(_by_new_types, src, dst)}
        yield Row(case, name, src.nbytes, steps_in_turns(np, ways, 5))


def _resident_bytes() -> int:
    """This process's share of all pages that it maps."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def _by_hand(xp: Any, src: Any, dst: Any, packed: Any) -> None:
    half, n, _ = src.shape
    packed[...] = src.reshape(half, 2, half, n).swapaxes(0, 1)
    reachable(xp, world.Alltoall, (packed, packed.size // 2), (dst, dst.size // 2))


def _types(src: Any, dst: Any) -> list[MPI.Datatype]:
    """Those of the two sent blocks, and of the two received ones."""
    (half, n, _), element = src.shape, from_numpy_dtype(src.dtype)
    places = (src, (0, 0, 0)), (src, (0, half, 0)), (dst, (0, 0, 0)), (dst, (half, 0, 0))
    types = [element.Create_subarray(a.shape, (half, half, n), at).Commit() for a, at in places]
    element.Free()
    return types


def _by_types(src: Any, dst: Any, types: list[MPI.Datatype]) -> None:
    world.Alltoallw([src, types[:2]], [dst, types[2:]])


def _by_new_types(src: Any, dst: Any) -> None:
    _by_types(src, dst, types := _types(src, dst))
    for each in types:
        each.Free()
