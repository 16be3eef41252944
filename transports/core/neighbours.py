"""Finds the neighbour collectives that swap the two blocks of an axis with one or two ranks.

What a rank sends downwards belongs in its neighbour's block from above. Where both neighbours are
the same rank, some libraries match the blocks in their order instead.
"""

import threading
from array import array
from functools import cache
from typing import Any

from mpi4py import MPI
from mpi4py.MPI import COMM_SELF, Cartcomm, Prequest

_probing = threading.Lock()


def true_sides(comm: Any, name: str) -> list[int]:
    """For each received block of mpi4py's method of that name, the side that it really comes from.

    The list is empty where all blocks are in their places.
    """
    if comm.Get_topology() != MPI.CART:
        return []
    lengths, periods, _ = Cartcomm(comm).Get_topo()
    are_short = [bool(periodic) and n <= 2 for n, periodic in zip(lengths, periods, strict=True)]
    with _probing:
        if not (any(are_short) and _swaps(name)):
            return []
    return [side ^ are_short[side // 2] for side in range(2 * len(lengths))]


@cache
def _swaps(name: str) -> bool:
    """Try it on a periodic grid of this rank alone."""
    # Unlike a collective on COMM_SELF, this cannot meet another thread's call.
    group = COMM_SELF.Get_group()
    alone = COMM_SELF.Create_group(group, tag=32767)
    grid = alone.Create_cart([1], periods=[True])
    try:
        if name.islower():
            return bool(getattr(grid, name)([0, 1]) == [0, 1])
        sent, got = array("B", [0, 1]), array("B", [0, 0])
        is_typed = name.removesuffix("_init").endswith("w")
        places = [[1, 1], [0, 1], [MPI.BYTE] * 2] if is_typed else [MPI.BYTE]
        request = getattr(grid, name)([sent, *places], [got, *places])
        if isinstance(request, Prequest):
            request.Start()
        if request is not None:
            request.Wait()
            request.free()
        return got == sent
    finally:
        for each in grid, alone, group:
            each.Free()
