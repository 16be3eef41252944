"""Finds the initial state of a wave from its last one, by gradient descent through `scan`.

mpiexec -n 4 python examples/jax_wave.py
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # ranks may share a GPU

import jax
import jax.numpy as jnp
import numpy as np
from blocking import block_of
from mpi4py import MPI
from stopwatch import report

import transports

SHAPE, STEPS, COURANT, DESCENTS = (150, 97), 12, 0.3, 20
INNER = np.s_[1:-1, 1:-1]

jax.config.update("jax_enable_x64", True)


def wave(halo, start):
    """The height of a rank's cells after all steps, if they start at rest."""

    def step(state, _):
        h, speed = state
        h = halo.apply(h)
        around = h[2:, 1:-1] + h[:-2, 1:-1] + h[1:-1, 2:] + h[1:-1, :-2]
        speed += COURANT**2 * (around - 4 * h[INNER])
        # XLA does this in place. For `h.at[INNER].add(speed)` it copies h twice.
        return (h + jnp.pad(speed, 1), speed), None

    (h, _), _ = jax.lax.scan(step, (jnp.pad(start, 1), jnp.zeros_like(start)), length=STEPS)
    return h[INNER]


def fitted(comm):
    """This rank's cells, their start, each descent's misfit, and a function for one more."""
    cart = comm.Create_cart(MPI.Compute_dims(comm.size, 2), [True, True])
    cells = block_of(cart, SHAPE)
    x, y = np.ogrid[cells]
    truth = jnp.exp(-((x - 70) ** 2 + (y - 45) ** 2) / 200)
    halo = transports.halo(cart, jnp.pad(truth, 1), corners=False)  # outside `jit`
    seen = wave(halo, truth)

    @jax.jit
    def descent(guess):
        # A rank differentiates its own term of the misfit. The halo's adjoint adds the others'.
        own, gradient = jax.value_and_grad(lambda h: jnp.sum((wave(halo, h) - seen) ** 2))(guess)
        return guess - 0.4 * gradient, own

    guess, misfits = jnp.zeros_like(truth), []
    for _ in range(DESCENTS):
        guess, own = descent(guess)
        misfits.append(comm.allreduce(float(own)))
    return cells, guess, misfits, lambda: jax.block_until_ready(descent(guess))


def main():
    world = MPI.COMM_WORLD
    devices = jax.local_devices()
    with jax.default_device(devices[world.Split_type(MPI.COMM_TYPE_SHARED).rank % len(devices)]):
        _, serial, _, _ = fitted(MPI.COMM_SELF)
        cells, guess, misfits, descent = fitted(world)
        is_right = jnp.allclose(guess, serial[cells], rtol=0, atol=1e-12)
        report(jax, is_right, {"a descent": {"compiled": descent}})
    if world.rank == 0:
        print(f"  the misfit fell from {misfits[0]:.3g} to {misfits[-1]:.3g}")


if __name__ == "__main__":
    main()
