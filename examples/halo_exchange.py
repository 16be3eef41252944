"""Heat spreading through a periodic 3-D box, which the ranks split along its last axis.

That is the awkward axis: each halo face is one element in every row. The program runs on the
host and, where CuPy finds a GPU, on that too. It checks its answer against a serial run.

    mpiexec -n 2 python examples/halo_exchange.py
"""

import argparse

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI
from stopwatch import microseconds

import convertor
import transports

world = MPI.COMM_WORLD
comm = transports.wrap(world)
left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


def exchange(comm, u):
    def step():
        comm.Sendrecv(u[:, :, -2], right, recvbuf=u[:, :, 0], source=left)
        comm.Sendrecv(u[:, :, 1], left, recvbuf=u[:, :, -1], source=right)

    return step


def persistent_exchange(comm, u):
    requests = [comm.Recv_init(u[:, :, 0], left, 0), comm.Recv_init(u[:, :, -1], right, 1)]
    requests += [comm.Send_init(u[:, :, -2], right, 0), comm.Send_init(u[:, :, 1], left, 1)]

    def step():
        transports.Prequest.Startall(requests)
        transports.Request.Waitall(requests)

    return step


def exchange_by_hand(xp, u):
    """The same with plain mpi4py, written with care: buffers are reused, and pinned for a GPU."""
    packed = xp.empty(u.shape[:2])
    if xp is np:
        outgoing, incoming = packed, np.empty_like(packed)
    else:
        import cupyx

        outgoing, incoming = cupyx.empty_pinned((2, *packed.shape))

    def step():
        for face, dest, ghost, source in (-2, right, 0, left), (1, left, -1, right):
            xp.copyto(packed, u[:, :, face])
            if xp is not np:
                packed.get(out=outgoing)
            world.Sendrecv(outgoing, dest, recvbuf=incoming, source=source)
            if xp is not np:
                packed.set(incoming)
            u[:, :, ghost] = incoming if xp is np else packed

    return step


def diffuse(xp, u):
    """One step for the cells between the two ghost faces."""
    inner = u[:, :, 1:-1]
    around = sum(xp.roll(inner, shift, axis) for axis in (0, 1) for shift in (-1, 1))
    inner += 0.1 * (around + u[:, :, :-2] + u[:, :, 2:] - 6 * inner)


def with_ghosts(box):
    return np.pad(box, [(0, 0), (0, 0), (1, 1)], mode="wrap")


def my_part(box):
    return np.array_split(box, comm.size, axis=2)[comm.rank]


def serial_run(box, steps):
    for _ in range(steps):
        u = with_ghosts(box)
        diffuse(np, u)
        box = u[:, :, 1:-1]
    return box


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=192, help="cells along each edge")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    if options.size < comm.size:
        parser.error(f"--size must be at least the number of ranks, {comm.size}")

    box = np.random.default_rng(0).random((options.size,) * 3)
    expected = my_part(serial_run(box, options.steps))
    comms = {"wrap": comm, "connect": transports.connect(world)}
    for xp in ARRAY_LIBRARIES:
        start = xp.asarray(with_ghosts(my_part(box)))
        u, ways = start.copy(), {}
        for name, each in comms.items():
            ways |= {name: exchange(each, u), f"{name} persistent": persistent_exchange(each, u)}
        for step in ways.values():
            u[...] = start
            for _ in range(options.steps):
                step()
                diffuse(xp, u)
            if not world.allreduce(bool(xp.allclose(u[:, :, 1:-1], expected, 1e-12, 0)), MPI.LAND):
                raise SystemExit(f"{xp.__name__}: the result differs from the serial run")

        times = microseconds(xp, ways | {"by hand": exchange_by_hand(xp, u)}, rounds=50)
        if comm.rank == 0:
            print(f"{xp.__name__} on {comm.size} rank(s): the result matches the serial run")
            print(convertor.explain(u[:, :, 1]))
            print(f"time     {times}\n")


if __name__ == "__main__":
    main()
