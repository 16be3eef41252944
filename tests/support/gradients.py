"""Plans of every kind as linear maps, with their matrices, for the tests of gradients.

Each function of PLANS takes a ring and a maker of arrays, and returns a plan and its input's shape.
"""

import numpy as np
from mpi4py import MPI

import convertor
import transports
from tests.support.plans import world

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def halo(ring, like):
    """The blocks differ in length, so the ranks compile different programs."""
    return transports.halo(ring, like((4 + RANK, 2))), (4 + RANK, 2)


def reverse_sum(ring, like):
    plan, shape = halo(ring, like)
    return plan.reversed(op="sum"), shape


def adjoint(ring, like):
    plan, shape = halo(ring, like)
    return plan.adjoint(), shape


def transpose(ring, like):
    src, dst = like((1 + RANK, SIZE)), like((SIZE * (SIZE + 1) // 2, 1))
    return transports.redistribute(
        ring, src, (RANK * (RANK + 1) // 2, 0), dst, (0, RANK)
    ), src.shape


def transpose_back(ring, like):
    plan, _ = transpose(ring, like)
    return plan.adjoint(), (SIZE * (SIZE + 1) // 2, 1)


def ghosts(ring, like):
    return transports.ghosts(ring, like((4,)), ids=[RANK, NEXT, NEXT, 0], owned=1), (4,)


def route(ring, like):
    return transports.route(ring, [NEXT, 0, NEXT], like((3, 2)), rows=[2, 2, 0]), (3, 2)


def listed(ring, like):
    """Its pieces are views, which JAX has none of."""
    u = like((5,))
    u = u if isinstance(u, np.ndarray) else convertor.pack(u).view("f8")
    sends = [transports.Piece(u[1:3], NEXT, scale=-2)]
    return world().Exchange_init(sends, [(u[3:], PREVIOUS)], arrays=[u]), (5,)


PLANS = halo, reverse_sum, adjoint, transpose, transpose_back, ghosts, route, listed


def own_part(ring, count):
    """The slice of this rank's elements among those of all ranks, and the number of those."""
    counts = ring.allgather(count)
    return slice(sum(counts[:RANK]), sum(counts[: RANK + 1])), sum(counts)


def matrix_of(make, ring):
    """The serial map from all ranks' inputs to all ranks' results, found with NumPy's arrays."""
    plan, shape = make(ring, np.zeros)
    own, total = own_part(ring, int(np.prod(shape)))
    columns = []
    for unit in np.eye(total):
        result = plan.apply(unit[own].reshape(shape))
        columns.append(np.concatenate(ring.allgather(result.ravel())))
    return np.array(columns).T
