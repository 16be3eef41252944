"""A distributed 3-D FFT: transform two axes, transpose among the ranks, transform the third.

The transpose is one Alltoallw with subarray types, as host-only mpi4py codes write it. On a wrapped
communicator the same lines take CuPy arrays.

    mpiexec -n 2 python examples/fft_transpose.py
"""

import argparse

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI
from stopwatch import microseconds

import transports

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--shape", type=int, nargs=3, default=(50, 47, 32))
SHAPE = tuple(parser.parse_args().shape)  # the slabs need not be equal

world = MPI.COMM_WORLD


def slab(length, rank):
    return slice(length * rank // world.size, length * (rank + 1) // world.size)


def slab_types(shape, axis):
    """For each rank, the part of an array of `shape` that is in its slab along `axis`."""
    types = []
    for rank in range(world.size):
        sizes, starts, part = list(shape), [0] * len(shape), slab(shape[axis], rank)
        sizes[axis], starts[axis] = part.stop - part.start, part.start
        types.append(MPI.C_DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit())
    return types


def transpose(xp, comm, planes):
    """From a slab along axis 0 to a slab along axis 1."""
    mine = slab(SHAPE[1], comm.rank)
    pencils = xp.empty((SHAPE[0], mine.stop - mine.start, SHAPE[2]), complex)
    sent, received = slab_types(planes.shape, 1), slab_types(pencils.shape, 0)

    def step():
        comm.Alltoallw([planes, sent], [pencils, received])
        return pencils

    return step


def main():
    box = np.random.default_rng(0).random(SHAPE)
    expected = np.fft.fftn(box)[:, slab(SHAPE[1], world.rank)]
    comms = {"wrap": transports.wrap(world), "connect": transports.connect(world)}
    for xp in ARRAY_LIBRARIES:
        u = xp.asarray(box[slab(SHAPE[0], world.rank)])
        planes = xp.ascontiguousarray(xp.fft.fft2(u, axes=(1, 2)))
        ways = {name: transpose(xp, comm, planes) for name, comm in comms.items()}
        for step in ways.values():
            spectrum = xp.fft.fft(step(), axis=0)
            if not world.allreduce(bool(xp.allclose(spectrum, expected, atol=1e-9)), MPI.LAND):
                raise SystemExit(f"{xp.__name__}: the result differs from the serial run")
        times = microseconds(xp, ways, rounds=15)
        if world.rank == 0:
            print(f"{xp.__name__} on {world.size} rank(s): the result matches the serial run")
            print(f"a transpose takes: {times}")


if __name__ == "__main__":
    main()
