"""From one division of a global array into blocks to another."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convertor.memory.array import Array
from convertor.messages.region import Region
from datatypes.arguments import integers

from ..plans.planning import Plan
from ..wrapped.communicator import wrap
from .common import check_alike, check_writable, context_of, read_arrays

Boxes = NDArray[np.int64]  # [..., 0, :] is the first index of each, and [..., 1, :] the end


def redistribute(
    comm: Any,
    src: Any,
    src_start: Any,
    dst: Any,
    dst_start: Any,
    *,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan that fills each rank's `dst` from the ranks' `src`. It is collective.

    Each is a block of one global array, whose first element has the global index `start`; or a
    list of such blocks of one shape, for several fields. No two sources may overlap.
    """
    context = context_of(comm)
    src, dst = ([*each] if isinstance(each, list | tuple) else [each] for each in (src, dst))
    with context.raise_on_all_ranks():
        sources, targets = read_arrays(src, "src", 0), read_arrays(dst, "dst", 0)
        check_writable(targets, "dst")
        if _fields(sources) != _fields(targets):
            raise ValueError(f"src is {_fields(sources)}, but dst is {_fields(targets)}")
        ours = np.array([_box(sources, src_start, "src"), _box(targets, dst_start, "dst")])
    check_alike(context, _fields(sources), "the arrays")
    everyones = np.empty((context.comm.size, *ours.shape), np.int64)
    context.comm.Allgather(ours, everyones)
    with context.raise_on_all_ranks():
        for rank, common in _meeting(ours[0], everyones[:, 0]):
            if rank != context.rank:
                first, end = (tuple(each) for each in common.tolist())
                raise ValueError(f"src overlaps that of rank {rank}, from {first} up to {end}")

    def pieces(arrays: list[Array], side: int) -> Iterator[tuple[Region, int, int]]:
        for rank, common in _meeting(ours[side], everyones[:, 1 - side]):
            ranges = dict(enumerate(map(range, *(common - ours[side, 0]).tolist())))
            yield from ((Region(array.box(ranges)), rank, tag) for tag, array in enumerate(arrays))

    plan: Plan = wrap(comm).Exchange_init(
        pieces(sources, 0), pieces(targets, 1), arrays=src + dst, stream=stream, via=via
    )
    return plan


def _fields(arrays: list[Array]) -> str:
    return ", ".join(f"{array.dtype} in {len(array.shape)} dimension(s)" for array in arrays)


def _box(arrays: list[Array], start: Any, name: str) -> Boxes:
    if len(shapes := {array.shape: None for array in arrays}) > 1:
        raise ValueError(f"the arrays of {name} must have one shape, got {[*shapes]}")
    first, shape = (
        integers(f"{name}_start", [start] if np.ndim(start) == 0 else start),
        arrays[0].shape,
    )
    if len(first) != len(shape):
        raise ValueError(f"{name}_start needs {len(shape)} integer(s), got {first.tolist()}")
    return np.array([first, first + np.array(shape, np.int64)])


def _meeting(box: Boxes, others: Boxes) -> Iterator[tuple[int, Boxes]]:
    """Each of the others that has an element of a box, and what the two have in common."""
    common = np.stack([np.maximum(box[0], others[:, 0]), np.minimum(box[1], others[:, 1])], 1)
    for rank in np.flatnonzero((common[:, 0] < common[:, 1]).all(1)).tolist():
        yield rank, common[rank]
