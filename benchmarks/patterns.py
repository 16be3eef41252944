"""`halo` and `migrate` on two ranks, beside the code that each replaces."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import transports
from convertor.awareness import is_gpu_aware

from .halo_peers import Halo, reachable, world
from .plans import planned
from .ranks import on_ranks, steps_in_turns
from .timing import Row

OTHER = 1 - world.rank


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
        _check(xp.array_equal(u, v), "halo")
        times = steps_in_turns(xp, {name: partial(way, u) for name, way in ways.items()}, 25)
        yield Row("halo", f"{side}^3", 0, times)
    for count in 10**3, 10**4, 10**5, 10**6, 10**7:
        yield _migration(xp, count)


def _check(is_right: Any, what: str) -> None:
    if not is_right:
        sys.exit(f"wrong bytes for {what}")


def _migration(xp: Any, count: int) -> Row:
    """Three fields, of whose rows one in a hundred leaves."""
    rng = np.random.default_rng(world.rank)
    on_host = rng.random((count, 3)), rng.random((count, 3), "f4"), np.arange(count)
    fields = [xp.asarray(field) for field in on_host]
    destinations = xp.asarray(np.where(rng.random(count) < 0.01, OTHER, world.rank))

    def by_hand(staged: bool = True) -> list[Any]:
        order = xp.argsort(destinations, kind="stable")
        sent = xp.bincount(destinations, minlength=2)
        sent = sent if xp is np else sent.get()
        world.Alltoall(sent, received := np.empty_like(sent))
        total = int(received.sum())
        results = [xp.empty((total, *field.shape[1:]), field.dtype) for field in fields]
        for field, result, width in zip(fields, results, (3, 3, 1), strict=True):
            pairs = (field.take(order, 0), sent * width), (result, received * width)
            reachable(xp, world.Alltoallv, *pairs, staged=staged)
        return results

    ways = {"ours": partial(transports.migrate, world, destinations, *fields), "by hand": by_hand}
    if xp is not np and is_gpu_aware("cuda") and count < 10**5:  # from there on it is far slower
        ways["CUDA-aware"] = partial(by_hand, False)
    _check(all(map(xp.array_equal, ways["ours"](), by_hand())), "migrate")
    times = steps_in_turns(xp, ways, 3 if count > 10**6 else 9)
    return Row("migrate", f"{count:.0e}", sum(field.nbytes for field in fields), times)
