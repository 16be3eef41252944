"""A halo from Numba, JAX and PyTorch on two ranks. Each has a file, and runs if it is installed."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import numpy as np

from .ranks import on_ranks
from .timing import Row

# The side of a rank's cube, and the depth of its ghosts. The grid is periodic, and 2 x 1 x 1.
CUBES = [(8, 1), (16, 1), (32, 2), (48, 3), (64, 2), (128, 2), (256, 1), (256, 2)]


def frameworks(xp: Any) -> Iterator[Row]:
    for name in ["numba"] * (xp is np) + ["jax", "torch"]:
        if importlib.util.find_spec(name):
            variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "OMP_NUM_THREADS": "1"}
            yield from on_ranks(2, f"{__package__}.with_{name}", xp, variables, side_by_side=True)


def cube(side: int, depth: int, rank: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(rank).integers(99, size=(side + 2 * depth,) * 3).astype(float)


def loop_length(side: int) -> int:
    """The steps in a compiled loop: enough that the call of the loop does not show."""
    return max(10, 20_000 // side**2 * 8)
