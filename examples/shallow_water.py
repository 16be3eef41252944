"""Waves in a channel, on a staggered grid. The solver keeps no plan: it asks for one in each step.

The height lies in the cells, `u` on their west faces and `v` on their south faces. So `u` has one
point more along x, and `v` along y, which a block shares with the next.

    mpiexec -n 4 python examples/shallow_water.py
"""

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from blocking import block_of
from mpi4py import MPI
from stopwatch import report

import transports

SHAPE, STEPS, COURANT = (150, 97), 40, 0.3
PERIODS = True, False  # the channel is periodic along x, and has walls in y
INNER = np.s_[1:-1, 1:-1]


def step(cart, h, u, v):
    """Advance the fields, each of which has one layer of ghosts."""
    u[INNER] -= COURANT * (h[1:, 1:-1] - h[:-1, 1:-1])
    v[INNER] -= COURANT * (h[1:-1, 1:] - h[1:-1, :-1])
    south, north = cart.Shift(1, 1)
    if south == MPI.PROC_NULL:
        v[:, 1] = 0
    if north == MPI.PROC_NULL:
        v[:, -2] = 0
    transports.halo(cart, u, v, staggered=[0, 1])()

    u[INNER] += 0.01 * (u[2:, 1:-1] - 2 * u[INNER] + u[:-2, 1:-1])  # viscosity
    h[INNER] -= COURANT * (u[2:-1, 1:-1] - u[1:-2, 1:-1] + v[1:-1, 2:-1] - v[1:-1, 1:-2])
    transports.halo(cart, h)()


def solved(xp, comm):
    """The grid, this rank's cells in it, and its fields after all steps."""
    cart = comm.Create_cart(MPI.Compute_dims(comm.size, 2), PERIODS)
    cells = block_of(cart, SHAPE)
    x, y = np.ogrid[cells]
    h = xp.asarray(np.pad(np.exp(-((x - 3) ** 2 + (y - 45) ** 2) / 50), 1))
    u, v = xp.zeros((len(h) + 1, h.shape[1])), xp.zeros((len(h), h.shape[1] + 1))
    transports.halo(cart, h)()
    for _ in range(STEPS):
        step(cart, h, u, v)
    return cart, cells, (h, u, v)


def main():
    _, _, (serial, _, _) = solved(np, MPI.COMM_SELF)
    for xp in ARRAY_LIBRARIES:
        cart, cells, (h, u, v) = solved(xp, MPI.COMM_WORLD)
        is_right = xp.allclose(h[INNER], xp.asarray(serial[INNER][cells]), rtol=0, atol=1e-13)
        ways = {
            "asked for": lambda cart=cart, h=h: transports.halo(cart, h)(),
            "kept": transports.halo(cart, h),
        }
        whole = {"with two halos": lambda fields=(cart, h, u, v): step(*fields)}
        report(xp, is_right, {"a step": whole, "a halo": ways})


if __name__ == "__main__":
    main()
