"""Heat on a periodic plane that is cut into many uneven blocks, which move between the ranks.

At first the ranks get equally many blocks. Halfway, the plane is cut anew and dealt out by area,
and `redistribute` moves the field from the old blocks to the new ones.

    mpiexec -n 4 python examples/blocks.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

SHAPE, STEPS, RATE = (240, 180), 10, 0.2
INNER = np.s_[1:-1, 1:-1]

world = MPI.COMM_WORLD


def cut_up(rng, start, shape, count):
    """So many boxes, each as its start and its shape, that tile a larger one."""
    if count == 1:
        return [(start, shape)]
    along = np.arange(2) == np.argmax(shape)
    first = np.where(along, int(shape.max() * rng.uniform(0.3, 0.7)), shape)
    lower = cut_up(rng, start, first, count // 2)
    return lower + cut_up(rng, start + along * first, shape - along * first, count - count // 2)


class Mesh:
    """This rank's blocks of a plane in `count` boxes, dealt out in runs of equal `weight`."""

    def __init__(self, xp, count, weight):
        boxes = cut_up(np.random.default_rng(count), np.zeros(2, int), np.array(SHAPE), count)
        ends = np.cumsum([weight(shape) for _, shape in boxes])
        ranks = (ends - 1) * world.size // ends[-1]
        ours = [box for box, rank in zip(boxes, ranks, strict=True) if rank == world.rank]
        self.starts = [start for start, _ in ours]
        self.cells = [tuple(map(slice, start, start + shape)) for start, shape in ours]
        self.blocks = [xp.zeros((shape + 2).tolist()) for _, shape in ours]
        self.interiors = [block[INNER] for block in self.blocks]
        self.halo = transports.halo(
            world, self.blocks, starts=self.starts, periods=SHAPE, corners=False
        )

    def step(self):
        self.halo()
        for block in self.blocks:
            diffuse(block)

    def take_over(self, old):
        sides = old.interiors, old.starts, self.interiors, self.starts
        with transports.redistribute(world, *sides) as plan:
            plan()


def diffuse(u):
    u[INNER] += RATE * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[INNER])


def main():
    serial = initial = np.random.default_rng(0).random(SHAPE)
    for _ in range(2 * STEPS):
        diffuse(padded := np.pad(serial, 1, mode="wrap"))
        serial = padded[INNER]

    for xp in ARRAY_LIBRARIES:
        old, new = Mesh(xp, 37, lambda _: 1), Mesh(xp, 50, np.prod)
        for interior, cells in zip(old.interiors, old.cells, strict=True):
            interior[...] = xp.asarray(initial[cells])
        for _ in range(STEPS):
            old.step()
        new.take_over(old)
        for _ in range(STEPS):
            new.step()
        pairs = zip(new.interiors, new.cells, strict=True)
        is_right = all(xp.allclose(ours, xp.asarray(serial[cells])) for ours, cells in pairs)
        times = {"a halo": new.halo, "a move": lambda new=new, old=old: new.take_over(old)}
        report(xp, is_right, {"50 blocks": times})


if __name__ == "__main__":
    main()
