"""Soft spheres in a periodic box, which the ranks cut into slabs along its first axis.

Every few steps the atoms migrate, and a new `route` names those near a slab's lower face. In each
step their positions go to the rank below as ghosts, and the forces on those ghosts are summed back.
So each pair is computed once.

    mpiexec -n 2 python examples/molecular_dynamics.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import by_hand
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

world = MPI.COMM_WORLD
WIDTH = 4.0  # of a slab. The spheres have a diameter of 1.
BOX = np.array([WIDTH * world.size, 8.0, 8.0])
COUNT, DT, CYCLES, STEPS = 200 * world.size, 0.02, 4, 10  # STEPS are those of one list of pairs
REACH = 1.5  # of that list
BELOW = (world.rank - 1) % world.size


def separations(xp, x, first, second, periods):
    """From the nearest image along each axis that has a finite period."""
    d = x[first] - x[second]
    return d - xp.rint(d / periods) * xp.nan_to_num(periods, posinf=0)


def forces(xp, x, first, second, periods):
    d = separations(xp, x, first, second, periods)
    push = d * xp.maximum(1 / xp.linalg.norm(d, axis=1, keepdims=True) - 1, 0)
    f = xp.zeros_like(x)
    xp.add.at(f, first, push)
    xp.add.at(f, second, -push)
    return f


def serial_run(x, v):
    for _ in range(CYCLES):
        pairs = np.triu_indices(COUNT, 1)
        near = np.linalg.norm(separations(np, x, *pairs, BOX), axis=1) < 2 * REACH
        for _ in range(STEPS):
            v += DT * forces(np, x, pairs[0][near], pairs[1][near], BOX)
            x += DT * v
    return x


def with_patterns(x, rows):
    """The number of ghosts, and the functions that fetch them and that sum their forces back."""
    plan = transports.route(world, BELOW, x, rows=rows)
    return plan.count, plan, plan.reversed(op="sum")


class Simulation:
    def __init__(self, xp, atoms, migrate, connect):
        self.xp, self.atoms, self.migrate, self.connect = xp, atoms, migrate, connect

    def cycle(self):
        xp, (x, *others) = self.xp, self.atoms
        x %= xp.asarray(BOX)
        self.atoms = own, v, _ = self.migrate(x[:, 0] // WIDTH, x, *others)
        count, is_near_face = len(own), own[:, 0] < WIDTH * world.rank + REACH
        ghosts, fetch, add_back = self.connect(own, is_near_face)
        x, periods = xp.empty((count + ghosts, 3)), xp.asarray([np.inf, *BOX[1:]])
        for step in range(STEPS):
            x[:count] = own
            fetch(own, x[count:])
            if world.rank == world.size - 1:  # its ghosts come from the other end of the box
                x[count:, 0] += BOX[0]
            if step == 0:
                first, second = xp.nonzero(xp.arange(count)[:, None] < xp.arange(len(x)))
                near = xp.linalg.norm(separations(xp, x, first, second, periods), axis=1) < REACH
                pairs = first[near], second[near]
            f = forces(xp, x, *pairs, periods)
            add_back(f[:count], f[count:])
            v += DT * f[:count]
            own += DT * v


def main():
    rng = np.random.default_rng(0)
    x, v = rng.random((COUNT, 3)) * BOX, rng.normal(0, 0.2, (COUNT, 3))
    expected = serial_run(x.copy(), v.copy())
    ids = np.flatnonzero(x[:, 0] // WIDTH == world.rank)

    for xp in ARRAY_LIBRARIES:
        ways = {
            "patterns": (
                lambda *given: transports.migrate(world, *given, overwrite=True),
                with_patterns,
            ),
            "by hand": (by_hand.Migration(xp, world), by_hand.Borders(xp, world).choose),
        }
        is_right, cycles = True, {}
        for name, way in ways.items():
            simulation = Simulation(xp, [xp.array(each) for each in (x[ids], v[ids], ids)], *way)
            for _ in range(CYCLES):
                simulation.cycle()
            positions, _, mine = simulation.atoms
            error = (positions - xp.asarray(expected)[mine]) / xp.asarray(BOX)
            is_right &= world.allreduce(len(mine)) == COUNT
            is_right &= bool(xp.allclose(error, xp.rint(error)))
            cycles[name] = simulation.cycle
        report(xp, is_right, {f"{STEPS} steps": cycles})


if __name__ == "__main__":
    main()
