"""A 3-D FFT in pencils: each rank has whole lines along one axis, and then along the next.

mpiexec -n 4 python examples/fft_transpose.py
"""

import argparse
from functools import partial

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import by_hand
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--shape", type=int, nargs=3, default=(50, 47, 32))
SHAPE = np.array(parser.parse_args().shape)  # the pencils need not be equal

world = MPI.COMM_WORLD
GRID = MPI.Compute_dims(world.size, 2)
AXES = 2, 1, 0


def pencil(axis, rank=world.rank):
    """The first index and the end of a rank's lines along an axis."""
    counts, place = np.insert(GRID, axis, 1), np.insert(divmod(rank, GRID[1]), axis, 0)
    return SHAPE * place // counts, SHAPE * (place + 1) // counts


def transposes(pencils):
    return [
        transports.redistribute(world, pencils[a], pencil(a)[0], pencils[a - 1], pencil(a - 1)[0])
        for a in AXES[:2]
    ]


def transposes_by_hand(xp, pencils):
    def pieces(ours, theirs):
        first, end = pencil(ours)
        for rank in range(world.size):
            low, high = np.clip(pencil(theirs, rank), first, end) - first
            if (low < high).all():
                yield tuple(map(slice, low, high)), rank, 0

    pairs = [(pencils[a], pieces(a, a - 1), pencils[a - 1], pieces(a - 1, a)) for a in AXES[:2]]
    return [partial(by_hand.Exchange(xp, world, *each), each[0], each[2]) for each in pairs]


def transform(xp, u, pencils, exchanges):
    for axis, exchange in zip(AXES, exchanges, strict=False):
        pencils[axis][...] = xp.fft.fft(u, axis=axis)
        exchange()
        u = pencils[axis - 1]
    return xp.fft.fft(u, axis=0)


def main():
    box = np.random.default_rng(0).random(SHAPE)
    expected = np.fft.fftn(box)[*map(slice, *pencil(0))]
    for xp in ARRAY_LIBRARIES:
        u = xp.asarray(box[*map(slice, *pencil(2))])
        pencils = [
            xp.empty((end - first).tolist(), complex) for first, end in map(pencil, range(3))
        ]
        ways = {"redistribute": transposes(pencils), "by hand": transposes_by_hand(xp, pencils)}
        steps = {name: partial(transform, xp, u, pencils, way) for name, way in ways.items()}
        results = [xp.allclose(step(), expected, atol=1e-8) for step in steps.values()]
        report(xp, all(results), {"a transform": steps})


if __name__ == "__main__":
    main()
