"""What a plan of 26 pieces costs the host: to queue a step, and to be made on many ranks."""

import statistics
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import transports

from .halo_peers import Halo, world
from .plans import planned
from .ranks import on_ranks, steps_in_turns
from .timing import Call, Row, in_turns

HALO = Halo(16, 1, corners=True, grid=False)
QUEUED = 20  # steps, which are too few to fill a stream's queue
LIVE = 5000


def plan_costs(xp: Any) -> Iterator[Row]:
    for ranks in (2, 4, 16, 64) if xp is np else (1, 2):
        yield from on_ranks(ranks, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    comm, place = transports.wrap(world.Dup()), f"on {world.size}"
    u, v = HALO.field(xp, 0), HALO.field(xp, 1)
    plan = planned(comm, HALO, u, arrays=[u])
    if world.size <= 2:
        yield Row("step", place, 0, _host_times(xp, plan, v))
    if xp is not np:
        return
    for halo in HALO._replace(corners=False), HALO:
        make = partial(planned, comm, halo, u)
        tracemalloc.start()
        make()
        note = f"a peak of {tracemalloc.get_traced_memory()[1] >> 10} KiB"
        tracemalloc.stop()
        # Where ranks share cores, a barrier shows what a turn for each costs.
        times = steps_in_turns(xp, {"set-up": make, "barrier": world.Barrier}, rounds=3)
        yield Row(f"{len(halo.pieces())} pieces", place, 0, times, note)
    if world.size <= 4:
        before, start = _count_mappings(), time.perf_counter()
        plans = [planned(comm, HALO, u) for _ in range(LIVE)]
        times = {"set-up": 1e6 * (time.perf_counter() - start) / len(plans)}
        added = world.allreduce(_count_mappings() - before, max)
        yield Row(f"{LIVE} live plans", place, 0, times, f"{added} more mappings")


def _count_mappings() -> int:
    return len(Path("/proc/self/maps").read_text().splitlines())


def _host_times(xp: Any, plan: transports.Plan, other: Any) -> dict[str, float]:
    steps: dict[str, Call] = {"plan()": plan, "plan(other)": partial(plan, other)}
    if xp is np:
        return steps_in_turns(xp, steps)

    def queueing(step: Call) -> float:
        world.Barrier()
        times = []
        for _ in range(QUEUED):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        stream.synchronize()
        return 1e6 * statistics.median(times)

    xp.cuda.Device().synchronize()
    with xp.cuda.Stream(non_blocking=True) as stream:
        plan()
        stream.begin_capture()
        plan()
        steps["graph"] = stream.end_capture().launch
        return in_turns({name: partial(queueing, step) for name, step in steps.items()}, 15)
