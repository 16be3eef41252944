"""`halo` on two ranks, beside the same plan written out."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import transports

from .halo_peers import Halo, world
from .plans import planned
from .ranks import on_ranks, steps_in_turns
from .timing import Row


def patterns(xp: Any) -> Iterator[Row]:
    return on_ranks(2, __name__, xp)


def rows(xp: Any) -> Iterator[Row]:
    cart = world.Create_cart([2, 1, 1], [True] * 3)
    for side, depth in (16, 1), (64, 2), (128, 3):
        halo = Halo(side, depth, corners=True, grid=True)
        u, v = halo.field(xp, world.rank), halo.field(xp, world.rank)
        ways = {"ours": transports.halo(cart, u, width=depth)}
        ways["written out"] = planned(transports.wrap(cart), halo, v, arrays=[v])
        ways["ours"](), ways["written out"]()
        if not xp.array_equal(u, v):
            sys.exit("wrong bytes for halo")
        times = steps_in_turns(xp, {name: partial(way, u) for name, way in ways.items()}, 25)
        yield Row("halo", f"{side}^3", 0, times)
