"""A halo in a loop that Numba has compiled, beside numba-mpi with loops by hand."""

import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import transports

from .frameworks import CUBES, cube, loop_length
from .halo_peers import world
from .ranks import agreeing, steps_in_turns
from .timing import Row


@numba.njit
def _ours(steps: int, plan: Any, u: Any) -> None:
    for _ in range(steps):
        plan(u)


def _from_python(steps: int, plan: Any, u: Any) -> None:
    for _ in range(steps):
        plan(u)


def _by_hand(g: int) -> Any:
    """The depth is a constant. The first axis has contiguous slabs, which go as they lie."""
    import numba_mpi as mpi

    other = 1 - world.rank

    @numba.njit
    def loop(steps: int, u: Any) -> None:
        n = len(u) - 2 * g
        requests = np.empty(4, mpi.RequestType)
        for _ in range(steps):
            for i in range(g, n + g):
                for j in range(g, n + g):
                    for k in range(g):
                        u[i, j, k] = u[i, j, n + k]
                        u[i, j, n + g + k] = u[i, j, g + k]
                for j in range(g):
                    for k in range(n + 2 * g):
                        u[i, j, k] = u[i, n + j, k]
                        u[i, n + g + j, k] = u[i, g + j, k]
            requests[0] = mpi.irecv(u[:g], other, 0)[1][0]
            requests[1] = mpi.irecv(u[n + g :], other, 1)[1][0]
            requests[2] = mpi.isend(u[n : n + g], other, 0)[1][0]
            requests[3] = mpi.isend(u[g : 2 * g], other, 1)[1][0]
            mpi.waitall(requests)

    return loop


def rows(xp: Any) -> Iterator[Row]:
    cart = world.Create_cart([2, 1, 1], [True] * 3)
    for side, depth in CUBES:
        start, steps = cube(side, depth, world.rank), loop_length(side)
        plan = transports.halo(cart, u := start.copy(), width=depth)
        ways = {
            "ours": partial(_ours, steps, plan, u),
            "ours, in Python": partial(_from_python, steps, plan, u),
        }
        if importlib.util.find_spec("numba_mpi"):
            ways["numba-mpi"] = partial(_by_hand(depth), steps, u)
        times = steps_in_turns(np, agreeing(ways, u, start), 9)
        yield Row(f"{side}^3-{depth}", "numba", 0, {k: t / steps for k, t in times.items()})
