"""`halo`: the ghost cells of a rank's block in a Cartesian grid, or of any blocks."""

from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from ..plans.public import Plan
from .asking import ask_pattern
from .blocks import Scattered
from .cartesian import Cartesian
from .pattern import new_table


def halo(
    comm: Any,
    *arrays: Any,
    width: Any = 1,
    corners: bool = True,
    axes: Sequence[int | None] | None = None,
    staggered: Any = None,
    starts: Any = None,
    periods: Sequence[int | None] | None = None,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that fills the arrays' ghost cells from the blocks that own them. It is collective.

    `axes` are those of the arrays that lie along the grid's, by default the first ones. `width`
    gives this rank's ghost layers: an integer, or for each axis an integer or a pair (low, high).
    Without `corners`, only the faces are filled.

    On a Cartesian communicator a rank has one block. `staggered` names, for each array, the axes
    along which its last interior point is also the next block's first.

    With `starts`, the global index of each block's first interior cell, each field is a list with
    an array for each block. `periods` then has each axis's length if it is periodic, or else None.
    """
    if starts is not None:
        values = width, corners, axes, staggered, starts, periods
        return ask_pattern(comm, Scattered, values, arrays, stream, via, new_table)
    if isinstance(comm, MPI.Intracomm) and comm and comm.topology != MPI.CART:
        raise TypeError("halo needs starts=, or a Cartesian communicator from Create_cart")
    return ask_pattern(
        comm, Cartesian, (width, corners, axes, staggered, periods), arrays, stream, via, new_table
    )
