"""Rows by index: `ghosts` and its reverse sum on two ranks, and a sum into a `take`."""

import importlib.util
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import convertor
import transports

from .halo_peers import reachable, star_forest, world
from .ranks import agreeing, on_ranks, steps_in_turns
from .timing import Call, Row

# A rank's own rows, of which the other mirrors a tenth; and the elements in a row.
MESHES = [(2000, 1, "f8"), (30_000, 1, "f8"), (30_000, 3, "f8"), (600_000, 3, "f8")]
OTHERS = [(9000, 5, "f4"), (4_000_000, 1, "f8")]  # that nothing was tuned to


def indexed(xp: Any) -> Iterator[Row]:
    return on_ranks(2, __name__, xp, side_by_side=True)


def rows(xp: Any) -> Iterator[Row]:
    for mesh in MESHES + OTHERS:
        yield from _ghosts(xp, *mesh)
    for count, dtype in [(2000, "f8"), (200_000, "f8"), (30_000, "f4")] if xp is np else []:
        yield from _scatters(count, dtype)
    for count in [10**4, 10**6] if xp is np else []:
        yield from _by_ids(count)


def _by_ids(count: int) -> Iterator[Row]:
    """The making of a plan from scattered global numbers, of which a tenth are the other rank's."""
    rng, owned, shifts = np.random.default_rng(0), count - count // 10, itertools.count(1)
    numbers = 1000 * rng.permutation(2 * owned).reshape(2, owned)
    ids = np.r_[numbers[world.rank], numbers[1 - world.rank, : count - owned]]
    u = np.where(np.arange(count) < owned, ids, 0)
    transports.ghosts(world, u, ids=ids, owned=owned)()
    if (u != ids).any():
        raise SystemExit("wrong bytes for ghosts by ids")
    for name, given in ("owned", owned), ("unsaid", None):
        ways = {
            "ours": lambda given=given: transports.ghosts(
                world, u, ids=ids + next(shifts), owned=given
            ),
            "argsort": ids.argsort,
        }
        yield Row(f"{count}-{name}", "by ids", ids.nbytes, steps_in_turns(np, ways, 5))


def _ghosts(xp: Any, owned: int, width: int, dtype: str) -> Iterator[Row]:
    rng, other, count = np.random.default_rng(world.rank), 1 - world.rank, owned // 10
    start = xp.asarray(rng.integers(99, size=(owned + count, width)).astype(dtype))
    u, packed = start.copy(), xp.empty((count, width), dtype)
    sources, ghosts = np.sort(rng.choice(owned, count, replace=False)), np.arange(count) + owned
    wanted = xp.asarray(world.sendrecv(sources, other))

    def exchange(sent: Any, received: Any) -> None:
        world.Sendrecv(sent, other, recvbuf=received)

    def update() -> None:
        u.take(wanted, 0, packed, **({"mode": "clip"} if xp is np else {}))
        reachable(xp, exchange, (packed, packed.size), (u[owned:], packed.size))

    def total() -> None:
        reachable(xp, exchange, (u[owned:], packed.size), (packed, packed.size))
        xp.add.at(u, wanted, packed)

    plan = transports.ghosts(world, u, rows=ghosts, owners=other, sources=sources)
    forth: dict[str, Call] = {"ours": plan, "by hand": update}
    back: dict[str, Call] = {"ours": plan.reversed(op="sum"), "by hand": total}
    if xp is np and importlib.util.find_spec("petsc4py"):
        roots = np.stack(np.broadcast_arrays(other, sources), 1)
        forth["PETSc SF"], summing = star_forest(u, width, [(ghosts, roots)])
        back |= {"PETSc SF": summing} if dtype == "f8" else {}
    for operation, ways in ("ghosts", forth), ("sum", back):
        times = steps_in_turns(xp, agreeing(ways, u, start), 9)
        yield Row(f"{owned}x{width}-{dtype}", operation, packed.nbytes, times)


def _scatters(n: int, dtype: str) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    after_a_run = np.r_[np.arange(n), np.sort(rng.choice(n, n // 8, replace=False))]
    for name, indices in ("random", rng.integers(n, size=n)), ("run", after_a_run):
        u, values = np.zeros(n, dtype), rng.integers(9, size=len(indices)).astype(dtype)
        ways = _scatter_ways(u, indices, values)
        times = steps_in_turns(np, agreeing(ways, u, 0), 9)
        yield Row(f"{name}-{n}-{dtype}", "add", values.nbytes, times)


def _scatter_ways(u: Any, indices: Any, values: Any) -> dict[str, Call]:
    chosen = convertor.take(u, indices)
    return {
        "ours": lambda: convertor.unpack(values, chosen, op="sum"),
        "add.at": lambda: np.add.at(u, indices, values),
    }
