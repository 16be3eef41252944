"""Particle-in-cell on a periodic square, where the particles move away from high density.

They deposit their charge in ghost cells too, which a reversed halo adds to their owners. Those that
cross over then migrate in place, and those that reach an open wall across the second axis are
dropped. On a GPU, their destinations stay there.

    mpiexec -n 2 python examples/particles.py
"""

from functools import partial

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import by_hand
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

COUNT, STEPS, SIDE = 20_000, 5, 32  # SIDE is that of each rank's cells

cart = MPI.COMM_WORLD.Create_cart(MPI.Compute_dims(MPI.COMM_WORLD.size, 2), [True] * 2)
WHOLE = SIDE * np.array(cart.dims)


def advance(xp, x, v, origin, density, complete):
    """One step of the particles within a block, whose `density` has ghost cells."""
    x_here = x - xp.asarray(origin) + 1
    (i, j), (a, b) = x_here.astype(int).T, (x_here % 1).T
    density[...] = 0
    for di, dj in np.ndindex(2, 2):
        xp.add.at(density, (i + di, j + dj), (a if di else 1 - a) * (b if dj else 1 - b))
    complete(density)
    here = density[i, j]
    v -= 0.01 * xp.stack([density[i + 1, j] - here, density[i, j + 1] - here], 1)
    x += v
    x[:, 0] %= WHOLE[0]


def serial_run(x, v):
    def complete(density):
        for lines in density, density.T:
            lines[1] += lines[-1]
        for lines in density, density.T:
            lines[-1] = lines[1]

    ids = np.arange(COUNT)
    for _ in range(STEPS):
        advance(np, x, v, np.zeros(2), np.zeros(WHOLE + 2), complete)
        x, v, ids = (each[owners(np, x) >= 0] for each in (x, v, ids))
    return x, ids


def owners(xp, x):
    """PROC_NULL beyond the open wall."""
    row, column = (x // SIDE).T
    is_inside = (column >= 0) & (column < cart.dims[1])
    return xp.where(is_inside, row * cart.dims[1] + column, MPI.PROC_NULL)


class Simulation:
    def __init__(self, xp, particles, add_ghosts, fill_ghosts, migrate):
        self.xp, self.particles, self.density = xp, particles, xp.zeros((SIDE + 2,) * 2)
        self.add_ghosts, self.fill_ghosts, self.migrate = add_ghosts, fill_ghosts, migrate

    def complete(self, density):
        self.add_ghosts(density)
        self.fill_ghosts(density)

    def step(self):
        x, v, ids = self.particles
        advance(self.xp, x, v, SIDE * np.array(cart.coords), self.density, self.complete)
        self.particles = self.migrate(owners(self.xp, x), x, v, ids)


def main():
    rng = np.random.default_rng(0)
    x, v = rng.random((COUNT, 2)) * WHOLE, rng.normal(0, 0.5, (COUNT, 2))
    expected, survivors = serial_run(x.copy(), v.copy())
    is_mine = owners(np, expected) == cart.rank
    ids = np.flatnonzero(owners(np, x) == cart.rank)

    for xp in ARRAY_LIBRARIES:
        grid, (sends, receives) = xp.zeros((SIDE + 2,) * 2), by_hand.halo_pieces(cart)
        halo = transports.halo(cart, grid)
        ways = {
            "patterns": (
                halo.reversed(op="sum"),
                halo,
                partial(transports.migrate, cart, overwrite=True, drop=True),
            ),
            "by hand": (
                partial(by_hand.Exchange(xp, cart, grid, receives, grid, sends), add=True),
                by_hand.Exchange(xp, cart, grid, sends, grid, receives),
                by_hand.Migration(xp, cart),
            ),
        }
        is_right, steps = True, {}
        for name, way in ways.items():
            simulation = Simulation(xp, [xp.array(each) for each in (x[ids], v[ids], ids)], *way)
            for _ in range(STEPS):
                simulation.step()
            positions, _, mine = simulation.particles
            is_right &= sorted(mine.tolist()) == survivors[is_mine].tolist()
            is_right &= bool(xp.allclose(positions[xp.argsort(mine)], expected[is_mine]))
            steps[name] = simulation.step
        report(xp, is_right, {"a step": steps})


if __name__ == "__main__":
    main()
