"""Conjugate gradients on the matrix of a random graph, whose rows the ranks divide.

Each rank names the entries of the vector that its rows need by their global numbers, which are
the matrix's columns, and `ghosts` fetches them.

    mpiexec -n 2 python examples/sparse_cg.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import by_hand
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

ROWS, ITERATIONS = 20_000, 30

world = MPI.COMM_WORLD
ENDS = ROWS * np.arange(world.size + 1) // world.size
FIRST, END = ENDS[world.rank : world.rank + 2]


def random_columns(rng):
    """Six for each row, mostly near it. The matrix has -1 there and 7 on its diagonal."""
    shuffles = [np.argsort(np.arange(ROWS) + rng.normal(0, ROWS / 10, ROWS)) for _ in range(3)]
    return np.array([*shuffles, *map(np.argsort, shuffles)])  # each with its inverse, for symmetry


def solving(xp, columns, b, p, exchange, total):
    """Yields the solution after each iteration. `p` has room for the ghosts, after the own rows."""
    own, x, r = p[: len(b)], xp.zeros_like(b), b.copy()
    own[...], norm = r, total(float(r @ r))
    while True:
        exchange(p)
        q = 7 * own - p[columns].sum(0)
        alpha = norm / total(float(own @ q))
        x += alpha * own
        r -= alpha * q
        norm, before = total(float(r @ r)), norm
        own[...] = r + norm / before * own
        yield x


def exchange_by_hand(xp, p, needed):
    owners = np.searchsorted(ENDS, needed, "right") - 1
    rows, sources = END - FIRST + np.arange(len(needed)), needed - ENDS[owners]
    wanted = world.alltoall([sources[owners == rank] for rank in range(world.size)])
    sends = [(xp.asarray(each), rank, 0) for rank, each in enumerate(wanted) if len(each)]
    places = {int(rank): rows[owners == rank] for rank in np.unique(owners)}
    receives = [(slice(each[0], each[-1] + 1), rank, 0) for rank, each in places.items()]
    return by_hand.Exchange(xp, world, p, sends, p, receives)


def solved(iterations):
    return [next(iterations) for _ in range(ITERATIONS)][-1]


def main():
    rng = np.random.default_rng(0)
    columns, b = random_columns(rng), rng.random(ROWS)
    expected = solved(solving(np, columns, b, np.zeros(ROWS), len, float))[FIRST:END]

    columns = columns[:, FIRST:END]
    is_own = (columns >= FIRST) & (columns < END)
    needed = np.unique(columns[~is_own])
    ids = np.r_[FIRST:END, needed]
    columns = np.where(is_own, columns - FIRST, END - FIRST + np.searchsorted(needed, columns))

    for xp in ARRAY_LIBRARIES:
        p = xp.zeros(len(ids))
        ways = {
            "ghosts": transports.ghosts(world, p, ids=ids, owned=END - FIRST),
            "by hand": exchange_by_hand(xp, p, needed),
        }
        given = xp, xp.asarray(columns), xp.asarray(b[FIRST:END])
        runs = {name: solving(*given, p.copy(), way, world.allreduce) for name, way in ways.items()}
        results = [xp.allclose(solved(run), expected) for run in runs.values()]
        report(
            xp, all(results), {"an iteration": {name: run.__next__ for name, run in runs.items()}}
        )


if __name__ == "__main__":
    main()
