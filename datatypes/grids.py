"""MPI's constructors for parts of an n-dimensional array."""

import math
import sys
from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex

from .arguments import Integers, choice, integer, listed, natural, naturals, positive, same_length
from .bounds import Member, enclosing
from .coercion import DatatypeLike, as_datatype
from .datatype import Datatype
from .folding import sequence

# Each option, and the name of mpi4py's constant for it.
ORDERS = {"C": "ORDER_C", "F": "ORDER_F"}
DISTRIBUTIONS = {
    "block": "DISTRIBUTE_BLOCK",
    "cyclic": "DISTRIBUTE_CYCLIC",
    "none": "DISTRIBUTE_NONE",
}


class Share(NamedTuple):
    """Of an axis of `size`: `blocks` blocks of `length`, `period` apart, then a shorter `rest`."""

    size: int
    start: int
    length: int
    blocks: int = 1
    period: int = 0
    rest: int = 0


def subarray(
    sizes: Integers,
    subsizes: Integers,
    starts: Integers,
    base: DatatypeLike,
    order: str | int = "C",
) -> Datatype:
    """The box of shape `subsizes` at `starts` in an array of shape `sizes`."""
    shape, box = _axes("sizes", sizes), _axes("subsizes", subsizes)
    corner = _axes("starts", starts)
    same_length(sizes=shape, subsizes=box, starts=corner)
    shares = [Share(*axis) for axis in zip(shape, corner, box, strict=True)]
    for axis, share in enumerate(shares):
        if share.start + share.length > share.size:
            raise ValueError(
                f"starts[{axis}] + subsizes[{axis}] is {share.start} + {share.length}, "
                f"which exceeds sizes[{axis}] = {share.size}; move or shrink the box"
            )
    return _grid("subarray", (shape, box, corner), shares, base, order)


def darray(
    size: SupportsIndex,
    rank: SupportsIndex,
    gsizes: Integers,
    distribs: Iterable[str | int],
    dargs: Iterable[SupportsIndex | None],
    psizes: Integers,
    base: DatatypeLike,
    order: str | int = "C",
) -> Datatype:
    """The part of an array of shape `gsizes` that `rank` owns, on a grid of `psizes` processes.

    Each axis is dealt out as "block", "cyclic" or "none", in blocks of its darg (None for the
    default). The process grid is in C order whatever the array's `order`.
    """
    size, rank = positive("size", size), natural("rank", rank)
    shape, grid = _axes("gsizes", gsizes), _axes("psizes", psizes)
    distribs, dargs = (
        listed("distribs", distribs, "names"),
        listed("dargs", dargs, "integers or None"),
    )
    kinds = tuple(choice(f"distribs[{i}]", d, DISTRIBUTIONS) for i, d in enumerate(distribs))
    lengths = tuple(_darg(f"dargs[{i}]", darg) for i, darg in enumerate(dargs))
    same_length(gsizes=shape, distribs=kinds, dargs=lengths, psizes=grid)
    if math.prod(grid) != size:
        raise ValueError(
            f"psizes {list(grid)} make {math.prod(grid)} processes, but must make size {size}"
        )
    if rank >= size:
        raise ValueError(f"rank must be less than size {size}, got {rank}")

    shares = []
    for axis, processes in enumerate(grid):
        length = _block_length(axis, shape[axis], kinds[axis], lengths[axis], processes)
        coordinate = rank // math.prod(grid[axis + 1 :]) % processes
        start, period = coordinate * length, processes * length
        blocks = max(0, (shape[axis] - start - length) // period + 1)
        rest = max(0, shape[axis] - start - blocks * period)
        shares.append(Share(shape[axis], start, length, blocks, period, rest))
    return _grid("darray", (size, rank, shape, kinds, lengths, grid), shares, base, order)


def _axes(name: str, values: Integers) -> tuple[int, ...]:
    axes = tuple(naturals(name, values).tolist())
    if not axes:
        raise ValueError(f"{name} must have at least one axis, got none")
    return axes


def _darg(name: str, value: SupportsIndex | None) -> int | None:
    mpi = sys.modules.get("mpi4py.MPI")
    darg = None if value is None else integer(name, value)
    return None if mpi and darg == mpi.DISTRIBUTE_DFLT_DARG else darg


def _block_length(axis: int, size: int, kind: str, darg: int | None, processes: int) -> int:
    """Every distribution is cyclic, in blocks of this length."""
    if kind == "none":
        if processes != 1:
            raise ValueError(
                f'psizes[{axis}] must be 1 on an axis dealt as "none", got {processes}'
            )
        return max(size, 1)
    if darg is None:
        return max(-(-size // processes), 1) if kind == "block" else 1
    if darg < 1:
        raise ValueError(f"dargs[{axis}] must be positive or None, got {darg}")
    if kind == "block" and darg * processes < size:
        raise ValueError(
            f"dargs[{axis}] is {darg}, too small for {processes} blocks to cover "
            f"gsizes[{axis}] = {size}"
        )
    return darg


def _grid(
    name: str, arguments: tuple[object, ...], shares: list[Share], base: DatatypeLike, order: object
) -> Datatype:
    base, order = as_datatype(base), choice("order", order, ORDERS)
    bounds, placed, step = base._bounds, base._placed, base.extent
    for share in reversed(shares) if order == "C" else shares:
        # The whole blocks, then the rest: where each begins, its length, and how many there are.
        pieces = [
            (share.start * step, share.length, share.blocks),
            ((share.start + share.blocks * share.period) * step, share.rest, 1),
        ]
        period = share.period * step
        bounds = enclosing(
            Member(bounds).repeated(length, step).repeated(count, period).shifted(at)
            for at, length, count in pieces
        ).resized(0, share.size * step)
        placed = sequence(
            placed.repeated(length, step).repeated(count, period).shifted(at)
            for at, length, count in pieces
        )
        step *= share.size
    return Datatype(name, (*arguments, base, order), bounds, placed)
