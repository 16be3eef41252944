"""A halo in a loop that JAX has compiled, beside mpi4jax with slices by hand."""

import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import transports

from .frameworks import CUBES, cube, loop_length
from .halo_peers import world
from .ranks import steps_in_turns
from .timing import Row


def _by_hand(g: int, u: Any) -> Any:
    """Axis after axis. One message has both slabs, since both go to the other rank."""
    import mpi4jax

    u = u.at[:, :, :g].set(u[:, :, -2 * g : -g])
    u = u.at[:, :, -g:].set(u[:, :, g : 2 * g])
    u = u.at[:, :g].set(u[:, -2 * g : -g])
    u = u.at[:, -g:].set(u[:, g : 2 * g])
    slabs, other = jax.numpy.stack([u[-2 * g : -g], u[g : 2 * g]]), 1 - world.rank
    low, high = mpi4jax.sendrecv(slabs, slabs, other, other, comm=world)
    return u.at[:g].set(low).at[-g:].set(high)


class Loop:
    """Steps of an exchange on an array that each call donates."""

    def __init__(self, exchange: Any, steps: int, start: Any) -> None:
        self.u = jax.numpy.array(start)
        loop = partial(jax.lax.fori_loop, 0, steps, lambda _, u: exchange(u))
        self.compiled = jax.jit(loop, donate_argnums=0)

    def __call__(self) -> None:
        self.u = self.compiled(self.u).block_until_ready()


def rows(xp: Any) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu" if xp is np else "cuda")
    cart = world.Create_cart([2, 1, 1], [True] * 3)
    for side, depth in CUBES:
        start, steps = cube(side, depth, world.rank), loop_length(side) * (1 if xp is np else 10)
        plan = transports.halo(cart, u := xp.array(start), width=depth)
        ways: dict[str, Any] = {"ours": Loop(plan.apply, steps, start)}
        if xp is np and importlib.util.find_spec("mpi4jax"):
            ways["mpi4jax"] = Loop(partial(_by_hand, depth), steps, start)
        plan()
        for name, way in ways.items():
            way()
            if not np.array_equal(way.u, u if xp is np else u.get()):
                sys.exit(f"wrong bytes from {name}")
        times = {name: time / steps for name, time in steps_in_turns(xp, ways, 7).items()}
        times |= steps_in_turns(xp, {"ours, in Python": plan}, 7)
        yield Row(f"{side}^3-{depth}", "jax", 0, times)
