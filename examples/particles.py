"""Particles drift around a ring, of which each rank owns one unit, and migrate as they cross over.

Those that leave are chosen by a mask, which on a GPU stays there, and their three arrays go as one
message. The receiver learns how many come by probing. In the last steps none do.

    mpiexec -n 2 python examples/particles.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI

import convertor
import transports

COUNT = 20_000
TIME_STEPS = [0.25, 0.5, 0.125, 0, 0]

comm = transports.wrap(MPI.COMM_WORLD)


def drift(positions, velocities, time_step):
    positions += time_step * velocities.astype(float)
    positions %= comm.size


def migrate(xp, fields, owners):
    """The fields of the particles that stay, and then of those that arrive."""
    neighbours = {(comm.rank + step) % comm.size for step in (-1, 1)} - {comm.rank}
    sends = []
    for neighbour in neighbours:
        leaving = xp.flatnonzero(owners == neighbour)
        message = convertor.concat(*(convertor.take(field, leaving) for field in fields))
        sends.append(comm.Isend(message, neighbour))

    groups = [[field[owners == comm.rank] for field in fields]]
    particle_bytes = sum(field.itemsize * int(np.prod(field.shape[1:])) for field in fields)
    for neighbour in neighbours:
        status = MPI.Status()
        matched = comm.Mprobe(neighbour, status=status)
        count = status.Get_count(MPI.BYTE) // particle_bytes
        groups.append([xp.empty((count, *field.shape[1:]), field.dtype) for field in fields])
        matched.Recv(convertor.concat(*groups[-1]))
    transports.Request.Waitall(sends)
    return [xp.concatenate(parts) for parts in zip(*groups, strict=True)]


def main():
    # Multiples of a power of two, so that every device computes them exactly.
    rng = np.random.default_rng(0)
    start = rng.integers(0, 1024 * comm.size, (COUNT, 3)) / 1024
    speed = (rng.integers(-1024, 1024, (COUNT, 3)) / 1024).astype("f4")
    end = start.copy()
    for time_step in TIME_STEPS:
        drift(end, speed, time_step)

    for xp in ARRAY_LIBRARIES:
        ids = np.flatnonzero(start[:, 0] // 1 == comm.rank).astype("i4")
        fields = [xp.asarray(field) for field in (start[ids], speed[ids], ids)]
        for time_step in TIME_STEPS:
            drift(*fields[:2], time_step)
            fields = migrate(xp, fields, fields[0][:, 0] // 1)

        ids, order = np.flatnonzero(end[:, 0] // 1 == comm.rank), xp.argsort(fields[2])
        pairs = zip(fields, (end[ids], speed[ids], ids), strict=True)
        right = all(xp.array_equal(field[order], xp.asarray(wanted)) for field, wanted in pairs)
        if not comm.allreduce(right, MPI.LAND):
            raise SystemExit(f"{xp.__name__}: the result differs from the serial run")
        if comm.rank == 0:
            print(f"{xp.__name__} on {comm.size} rank(s): the result matches the serial run")


if __name__ == "__main__":
    main()
