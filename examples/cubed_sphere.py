"""The halos of a cubed sphere as one plan. Edges meet rotated or reversed, and winds change sign.

mpiexec -n 3 python examples/cubed_sphere.py
"""

import argparse
from itertools import product

from libraries import ARRAY_LIBRARIES  # takes a GPU, which comes before starting MPI

# isort: split
import numpy as np
from mpi4py import MPI
from stopwatch import report

import transports
from transports import Piece

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--cells", type=int, default=48, help="along an edge of the cube")
N = parser.parse_args().cells

comm = transports.wrap(MPI.COMM_WORLD)
X, Y, Z = np.eye(3, dtype=int)
# Each panel's outward normal, and the directions of its two array axes.
PANELS = np.array([(X, Y, Z), (Y, -X, Z), (Z, -X, -Y), (-X, -Z, -Y), (-Y, -Z, X), (-Z, Y, X)])
OURS = range(comm.rank, len(PANELS), comm.size)
HEIGHT = 2  # a panel's fields are the winds along its two axes, and then this one


def axis_along(panel, direction):
    """The panel's axis that lies along a direction, and 1 or -1 for the way that it points."""
    signs = PANELS[panel, 1:] @ direction
    axis = int(np.flatnonzero(signs)[0])
    return axis, int(signs[axis])


def edge(panel, toward, along, depth):
    """The index of the cells at one edge, in a given order. Depth 0 has the ghosts."""
    (axis, side), (_, order) = axis_along(panel, toward), axis_along(panel, along)
    index = [slice(1, -1) if order > 0 else slice(-2, 0, -1)]
    index.insert(axis, -1 - depth if side > 0 else depth)
    return tuple(index)


def halo_plan(fields):
    """All ranks go through all edges in one order, so their pieces match without tags."""
    sends, receives = [], []
    for panel, axis, side in product(range(len(PANELS)), (1, 2), (1, -1)):
        normal, outward = PANELS[panel, 0], side * PANELS[panel, axis]
        neighbour, along = int(np.argmax(PANELS[:, 0] @ outward)), np.cross(normal, outward)
        # A wind that blows outward goes on around the edge, away from this panel.
        ours = axis_along(panel, outward), axis_along(panel, along), (HEIGHT, 1)
        theirs = axis_along(neighbour, -normal), axis_along(neighbour, along), (HEIGHT, 1)
        for field, sign in theirs if neighbour in OURS else ():
            cells = fields[neighbour][field][edge(neighbour, normal, along, 1)]
            sends.append(Piece(cells, panel % comm.size, scale=sign))
        for field, sign in ours if panel in OURS else ():
            ghosts = fields[panel][field][edge(panel, outward, along, 0)]
            receives.append(Piece(ghosts, neighbour % comm.size, scale=sign))
    return comm.Exchange_init(sends, receives, arrays=fields.values())


def exact(panel):
    """A panel's fields from their formula, with each ghost folded around its edge."""
    normal, *axes = PANELS[panel]
    centres = np.arange(-N - 1, N + 2, 2)  # on a cube from -N to N
    fields = np.zeros((3, N + 2, N + 2))
    for (i, a), (j, b) in product(enumerate(centres), repeat=2):
        if abs(a) > N and abs(b) > N:
            continue  # only three panels meet at a corner
        point, directions = N * normal + a * axes[0] + b * axes[1], list(axes)
        for axis, offset in enumerate((a, b)):
            if abs(offset) > N:
                point -= np.sign(offset) * axes[axis] + normal
                directions[axis] = -np.sign(offset) * normal
        wind = np.cross((1, 2, 3), point)
        fields[:, i, j] = wind @ directions[0], wind @ directions[1], point @ (5, 7, 11)
    return fields


def main():
    expected = {panel: exact(panel) for panel in OURS}
    rim = (0, 0), (1, 1), (1, 1)
    for xp in ARRAY_LIBRARIES:
        fields = {p: xp.asarray(np.pad(each[:, 1:-1, 1:-1], rim)) for p, each in expected.items()}
        plan = halo_plan(fields)
        plan()
        is_right = all(xp.array_equal(fields[p], xp.asarray(expected[p])) for p in OURS)
        report(xp, is_right, {"all 24 edges": {"a step": plan, "its adjoint": plan.adjoint()}})


if __name__ == "__main__":
    main()
