"""What it costs to ask for a halo in each step, to make a new one, and to apply it."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import transports

from .halo_peers import world
from .ranks import agreeing, on_ranks, steps_in_turns
from .timing import Row

CUBES = [(8, 1), (16, 1), (32, 2), (64, 2), (21, 3)]  # a side, and the depth of the ghosts


def asking(xp: Any) -> Iterator[Row]:
    return on_ranks(2, __name__, xp, side_by_side=True)


def rows(xp: Any) -> Iterator[Row]:
    cart = world.Create_cart([2, 1, 1], [True] * 3)
    for side, depth in CUBES:
        yield from _rows(xp, partial(transports.halo, cart, width=depth), side, depth)


def _rows(xp: Any, halo: Any, side: int, depth: int) -> Iterator[Row]:
    start = xp.asarray(np.random.default_rng(world.rank).random((side + 2 * depth,) * 3))
    u, case, longer = start.copy(), f"{side}^3-{depth}", count(1)
    plan = halo(u)
    steps = agreeing({"asked": lambda: halo(u)(), "kept": plan}, u, start)
    steps["apply"] = partial(plan.apply, u)
    steps["copy, step"] = lambda: plan(u.copy())
    steps["Fortran"] = halo(xp.asfortranarray(u))
    yield Row(case, "step", 0, steps_in_turns(xp, steps))

    def new_plan() -> Any:
        return halo(xp.empty((len(u) + next(longer), *u.shape[1:])))

    making = {
        "halo": new_plan,
        "and reversed": lambda: new_plan().reversed(op="sum"),
        "like": lambda: plan.like(xp.empty((*u.shape, 1 + next(longer) % 40), "u1")),
    }
    yield Row(case, "new", 0, steps_in_turns(xp, making, 5))
