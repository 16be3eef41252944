"""All ranks write the interior of a field into one .npy file, and one rank fewer restart from it.

No rank ever holds the whole field, or a second copy of its own block.

    mpiexec -n 4 python examples/checkpoint.py
"""

import argparse
import tempfile
from pathlib import Path

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI

import datatypes
import transports

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--shape", type=int, nargs=3, default=(50, 47, 32))
parser.add_argument("--file", type=Path, help="by default a temporary one")
OPTIONS = parser.parse_args()
SHAPE, INTERIOR = tuple(OPTIONS.shape), np.s_[1:-1, 1:-1, 1:-1]

world = MPI.COMM_WORLD


def block_of(comm):
    """This rank's part of the global field."""
    dims = MPI.Compute_dims(comm.size, 3)
    places = zip(SHAPE, np.unravel_index(comm.rank, dims), dims, strict=True)
    return tuple(slice(n * i // parts, n * (i + 1) // parts) for n, i, parts in places)


def solution(xp, block):
    x, y, z = xp.ogrid[block]
    return (x * SHAPE[1] + y) * SHAPE[2] + z + 0.5


def new_field(xp, block):
    return xp.full([side.stop - side.start + 2 for side in block], -1.0)


def opened(comm, path, mode):
    """The file, in which this rank sees only its own block."""
    stored = np.load(path, mmap_mode="r")  # this reads only the header
    file = transports.File.Open(comm, path, mode)
    file.Set_view(stored.offset, stored.dtype, datatypes.from_view(stored[block_of(comm)], stored))
    return file


def save(comm, path, u):
    if comm.rank == 0:
        np.lib.format.open_memmap(path, "w+", u.dtype, SHAPE).flush()
    comm.Barrier()
    file = opened(comm, path, MPI.MODE_WRONLY)
    file.Write_all(u[INTERIOR])
    file.Close()
    comm.Barrier()


def restart(comm, path, u):
    file = opened(comm, path, MPI.MODE_RDONLY)
    file.Read_all(u[INTERIOR])
    file.Close()


def main(path):
    fewer = world.Split(MPI.UNDEFINED if world.rank >= max(1, world.size - 1) else 0)
    for xp in ARRAY_LIBRARIES:
        u = new_field(xp, block_of(world))
        u[INTERIOR] = solution(xp, block_of(world))
        save(world, path, u)
        is_right = np.array_equal(
            np.load(path, "r")[block_of(world)], solution(np, block_of(world))
        )
        if fewer:
            u, wanted = new_field(xp, block_of(fewer)), new_field(xp, block_of(fewer))
            wanted[INTERIOR] = solution(xp, block_of(fewer))
            restart(fewer, path, u)
            is_right &= bool(xp.array_equal(u, wanted))
        if not world.allreduce(is_right, MPI.LAND):
            raise SystemExit(f"{xp.__name__}: the field differs from the serial run")
        if world.rank == 0:
            ranks = f"written on {world.size} rank(s) and read on {fewer.size}"
            print(f"{xp.__name__}, {ranks}: the field matches the serial run")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:  # other nodes cannot see /tmp
        main(OPTIONS.file or Path(world.bcast(folder)).resolve() / "field.npy")
