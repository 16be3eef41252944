"""A distributed 3-D FFT: transform two axes, transpose among the ranks, transform the third.

The transpose is one Alltoallw with subarray types, as host-only mpi4py codes write it. On a wrapped
communicator the same lines take CuPy arrays.

    mpiexec -n 2 python examples/fft_transpose.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI

import transports

SHAPE = (50, 47, 32)  # the slabs need not be equal

comm = transports.wrap(MPI.COMM_WORLD)


def slab(length, rank):
    return slice(length * rank // comm.size, length * (rank + 1) // comm.size)


def slab_types(shape, axis):
    """For each rank, the part of an array of `shape` that is in its slab along `axis`."""
    types = []
    for rank in range(comm.size):
        sizes, starts, part = list(shape), [0] * len(shape), slab(shape[axis], rank)
        sizes[axis], starts[axis] = part.stop - part.start, part.start
        types.append(MPI.C_DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit())
    return types


def fft(xp, u):
    """From a slab along axis 0 to the same slab of the spectrum along axis 1."""
    planes = xp.ascontiguousarray(xp.fft.fft2(u, axes=(1, 2)))
    mine = slab(SHAPE[1], comm.rank)
    pencils = xp.empty((SHAPE[0], mine.stop - mine.start, SHAPE[2]), complex)
    sent, received = slab_types(planes.shape, 1), slab_types(pencils.shape, 0)
    comm.Alltoallw([planes, sent], [pencils, received])
    for datatype in sent + received:
        datatype.Free()
    return xp.fft.fft(pencils, axis=0)


def main():
    box = np.random.default_rng(0).random(SHAPE)
    expected = np.fft.fftn(box)[:, slab(SHAPE[1], comm.rank)]
    for xp in ARRAY_LIBRARIES:
        spectrum = fft(xp, xp.asarray(box[slab(SHAPE[0], comm.rank)]))
        if not comm.allreduce(bool(xp.allclose(spectrum, expected, atol=1e-9)), MPI.LAND):
            raise SystemExit(f"{xp.__name__}: the result differs from the serial run")
        if comm.rank == 0:
            print(f"{xp.__name__} on {comm.size} rank(s): the result matches the serial run")


if __name__ == "__main__":
    main()
