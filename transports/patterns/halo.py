"""The ghost cells of a block in a Cartesian grid."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor.memory.array import Array
from convertor.messages.region import Region
from datatypes.arguments import integer, listed, natural

from ..plans.arrays import unnested
from ..plans.planning import Plan
from ..wrapped.communicator import wrap
from .common import check_writable, context_of, read_arrays

Pair = tuple[int, int]  # for the low side and the high one


class Block(NamedTuple):
    """What a rank tells those across its faces. For each array, `axes` has those along the grid."""

    widths: list[Pair]
    corners: bool
    dtypes: list[np.dtype[Any]]
    shapes: list[tuple[int, ...]]
    axes: list[list[int]]


def halo(
    cart: Any,
    *arrays: Any,
    width: Any = 1,
    corners: bool = True,
    axes: Sequence[int] | None = None,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that fills the arrays' ghost cells from the neighbours in `cart`. It is collective.

    `axes` are those of the arrays that lie along the grid's, by default the first ones. `width`
    gives this rank's ghost layers: an integer, or for each axis an integer or a pair (low, high).
    Without `corners`, only the faces are filled.
    """
    context, given = context_of(cart), unnested(arrays)
    if cart.topology != MPI.CART:
        raise TypeError("halo needs a Cartesian communicator; make one with Create_cart")
    grid = MPI.Cartcomm(cart)
    faces = [grid.Shift(axis, 1) for axis in range(grid.ndim)]
    with context.raise_on_all_ranks():
        check_writable(read := read_arrays(given, axes=grid.ndim))
        along = [_axes(axes, array, grid.ndim) for array in read]
        dtypes, shapes = [array.dtype for array in read], [array.shape for array in read]
        ours = Block(_widths(width, grid.ndim), bool(corners), dtypes, shapes, along)
    blocks = context.sparse_exchange(
        {rank: ours for pair in faces for rank in pair if rank != MPI.PROC_NULL}
    )
    with context.raise_on_all_ranks():
        wanted = [_wanted(ours, blocks, axis, pair) for axis, pair in enumerate(faces)]

    sends: list[tuple[Region, int, int]] = []
    receives, ways, here = sends.copy(), [*product((-1, 0, 1), repeat=grid.ndim)], grid.coords
    for number, array in enumerate(read):
        sides = list(_sides(ours, number, faces, wanted))
        for tag, way in enumerate(ways, number * len(ways)):
            if any(way) and (corners or way.count(0) == grid.ndim - 1):
                for sign, pieces in (1, sends), (-1, receives):
                    ranges = [side[sign, step] for side, step in zip(sides, way, strict=True)]
                    if all(ranges):
                        box = array.box(dict(zip(along[number], ranges, strict=True)))
                        there = [at + sign * step for at, step in zip(here, way, strict=True)]
                        pieces.append((Region(box), grid.Get_cart_rank(there), tag))
    plan: Plan = wrap(cart).Exchange_init(sends, receives, arrays=given, stream=stream, via=via)
    return plan


def _axes(given: Any, array: Array, count: int) -> list[int]:
    given = range(count) if given is None else [given] if np.ndim(given) == 0 else given
    axes, rank = (
        [integer("each of axes", a) for a in listed("axes", given, "integers")],
        len(array.shape),
    )
    if not all(-rank <= axis < rank for axis in axes):
        raise IndexError(f"axes {axes} are out of range for an array of shape {array.shape}")
    if not len(axes) == len({axis % rank for axis in axes}) == count:
        raise ValueError(f"axes must be {count} different ones, as the grid has, got {axes}")
    return [axis % rank for axis in axes]


def _widths(given: Any, count: int) -> list[Pair]:
    def is_one(value: Any) -> bool:
        return not isinstance(value, Sequence) and np.ndim(value) == 0

    each = [given] * count if is_one(given) else listed("width", given, "integers or pairs")
    pairs = [[one] * 2 if is_one(one) else list(one) for one in each]
    if len(pairs) != count or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"width must be an integer, or {count} integer(s) or pair(s) (low, high), as in "
            f"{[(1, 2)] * count}, got {given!r}"
        )
    return [(natural("width", low), natural("width", high)) for low, high in pairs]


def _wanted(ours: Block, blocks: dict[int, Block], axis: int, ranks: Pair) -> Pair:
    """How many layers the neighbours on an axis want. It checks that they fit this block."""
    wanted = [0, 0]
    for side, rank in enumerate(ranks):
        if rank != MPI.PROC_NULL:
            for what, here, there in _compared(ours, blocks[rank], axis):
                if here != there:
                    raise ValueError(f"{what} {here}, but on its neighbour, rank {rank}, {there}")
            wanted[side] = blocks[rank].widths[axis][1 - side]
    for number, (shape, axes) in enumerate(zip(ours.shapes, ours.axes, strict=True)):
        interior = shape[axes[axis]] - sum(ours.widths[axis])
        where = f"arrays[{number}] of shape {shape} has"
        if interior < 0:
            raise ValueError(f"{where} no room for widths {ours.widths[axis]} on axis {axes[axis]}")
        for rank, layers in zip(ranks, wanted, strict=True):
            if layers > interior:
                raise ValueError(
                    f"{where} an interior of {interior} on axis {axes[axis]}, but rank {rank} "
                    f"wants {layers} layers of it"
                )
    return wanted[0], wanted[1]


def _compared(ours: Block, theirs: Block, axis: int) -> Iterator[tuple[object, ...]]:
    """All that two blocks must have alike across a face."""

    def face(values: Sequence[object], across: int) -> str:
        return f"({', '.join('*' if i == across else str(v) for i, v in enumerate(values))})"

    yield "corners is", ours.corners, theirs.corners
    yield "the dtypes are", *(", ".join(map(str, block.dtypes)) for block in (ours, theirs))
    yield "the widths are", face(ours.widths, axis), face(theirs.widths, axis)
    for number, axes in enumerate(ours.axes):
        yield f"the axes of arrays[{number}] are", axes, theirs.axes[number]
        shapes = (face(block.shapes[number], axes[axis]) for block in (ours, theirs))
        yield f"the shape of arrays[{number}] is", *shapes


def _sides(
    block: Block, number: int, faces: list[Pair], wanted: list[Pair]
) -> Iterator[dict[Pair, range]]:
    """For each axis, the cells that are sent (1) and received (-1), by their step along it.

    With corners, a wall's ghosts lie along with the interior, as in an exchange of whole slabs.
    """
    for axis, (low, high), ranks, (below, above) in zip(
        block.axes[number], block.widths, faces, wanted, strict=True
    ):
        length = block.shapes[number][axis]
        first, end = low, length - high
        has_lower, has_upper = (rank != MPI.PROC_NULL for rank in ranks)
        along = range(
            first if has_lower or not block.corners else 0,
            end if has_upper or not block.corners else length,
        )
        yield {
            (1, -1): range(first, first + below),
            (1, 0): along,
            (1, 1): range(end - above, end),
            (-1, -1): range(end, length if has_upper else end),
            (-1, 0): along,
            (-1, 1): range(first if has_lower else 0),
        }
