"""Two chemicals that react and diffuse (Gray-Scott). Numba compiles the whole time loop.

mpiexec -n 4 python examples/numba_reaction.py
"""

import numba
import numpy as np
from blocking import block_of
from mpi4py import MPI
from stopwatch import report

import transports

SHAPE, STEPS, FEED, KILL = (150, 97), 200, 0.035, 0.06


@numba.njit
def laplacian(u, i, j):
    return u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


@numba.njit
def solve(halo, u, v, steps):
    next_u, next_v = u.copy(), v.copy()
    for _ in range(steps):
        halo(u, v)
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                rate = u[i, j] * v[i, j] ** 2
                next_u[i, j] = u[i, j] + 0.16 * laplacian(u, i, j) - rate + FEED * (1 - u[i, j])
                next_v[i, j] = v[i, j] + 0.08 * laplacian(v, i, j) + rate - (FEED + KILL) * v[i, j]
        u, next_u, v, next_v = next_u, u, next_v, v
    return v[1:-1, 1:-1]


def problem(comm):
    """This rank's cells, and a function that gives their second chemical after some steps."""
    cart = comm.Create_cart(MPI.Compute_dims(comm.size, 2), [True, True])
    cells = block_of(cart, SHAPE)
    x, y = np.ogrid[cells]
    v = np.pad(0.5 * np.exp(-((x - 70) ** 2 + (y - 3) ** 2) / 50), 1)
    u = 1 - v
    halo = transports.halo(cart, u, v, corners=False)
    return cells, lambda steps: solve(halo, u.copy(), v.copy(), steps)


def main():
    (_, serial), (cells, solved) = problem(MPI.COMM_SELF), problem(MPI.COMM_WORLD)
    is_right = np.array_equal(solved(STEPS), serial(STEPS)[cells])
    report(np, is_right, {f"{STEPS} steps": {"compiled": lambda: solved(STEPS)}})


if __name__ == "__main__":
    main()
