"""The pieces of a plan as they lie in arrays of certain strides: one by one, or in bundles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from convertor.memory.array import Array
from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.messages.region import Region
from convertor.tables import (
    Arithmetic,
    BoxCopies,
    Boxes,
    Copy,
    Operation,
    Side,
    checked_operation,
    combining,
    copies_between,
    copies_of_zeros,
    side_of,
    sole_element,
    unowned,
    zeroing,
)
from datatypes.layout import Indices


class Part(NamedTuple):
    """The bytes of a piece that lie in one buffer, and what a step does to them."""

    region: Region
    side: Side  # where it lies, among the plan's arrays
    scaling: Arithmetic | None
    operation: Operation | None  # of a receive
    cluster: int = 0  # of a receive: those that may meet share a number above 0
    meets_opposite: bool = False  # it is a send that may meet a receive, or the other way round

    @property
    def size(self) -> int:
        return self.side.layout.size

    @property
    def device(self) -> Device | None:
        device: Device | None = self.side.first.device
        return device

    @property
    def is_apart(self) -> bool:
        """Whether it can be moved at any time in a step."""
        return not (self.cluster or self.meets_opposite)

    @property
    def has_mixed_elements(self) -> bool:
        return sole_element(self.region) is None

    def copies(self, other: Side, sending: bool) -> list[Copy]:
        """Those of a send to some other bytes, or of a receive from them."""
        if sending:
            return [Copy(other, self.side, 0, self.size, self.scaling)]
        how = self.operation, self.scaling, self.cluster
        return copies_between(self.region, self.side, other, *how)

    def copies_of_zeros(self) -> list[Copy]:
        return copies_of_zeros(self.region, self.side)

    def parts(self) -> list[Part]:
        return [self]


class Use(NamedTuple):
    """What a step does to the pieces on one side of a pattern."""

    is_written: bool
    operation: Operation | None  # by which they are written, if it is not a copy
    is_received: bool

    def part(self, region: Region, base: int, cluster: int = 0) -> Part:
        """The part for a region in the array `base`. It raises if the step cannot write that."""
        if self.is_written:
            checked_operation(self.operation and self.operation.name, region)
        operation = self.operation if self.is_received else None
        return Part(region, side_of(region, base), None, operation, cluster)


class Blocks(NamedTuple):
    """The arrays of one field on one side of a pattern. Each has the grid's axes first."""

    table: Indices  # as in `Boxes`
    shapes: list[tuple[int, ...]]
    pointers: list[Pointer]  # to each array's element 0, which keep nothing
    dtype: np.dtype[Any]
    order: tuple[int, ...]  # of the axes among the packed bytes
    use: Use
    cluster: int  # of all its receives

    @staticmethod
    def of(
        arrays: list[Array], base: int, order: tuple[int, ...], use: Use, cluster: int
    ) -> Blocks:
        """Of some arrays with consecutive bases, from `base` on."""
        rows = [(at, each.pointer.address, *each.strides) for at, each in enumerate(arrays, base)]
        shapes, pointers = [a.shape for a in arrays], [unowned(a.pointer) for a in arrays]
        return Blocks(
            np.array(rows, np.int64), shapes, pointers, arrays[0].dtype, order, use, cluster
        )

    @property
    def first_base(self) -> int:
        return int(self.table[0, 0])

    def array(self, number: int) -> Array:
        strides = tuple(self.table[number, 2:].tolist())
        return Array(self.pointers[number], self.shapes[number], strides, self.dtype)


class Bundle:
    """Boxes of some blocks that are packed one after another.

    It may stand for a `Part` if the blocks lie in host memory, overlap nothing, and have elements
    that `is_bundled`. That spares a Python object for each piece.
    """

    device = None
    scaling = None
    meets_opposite = False
    has_mixed_elements = False

    def __init__(self, blocks: Blocks, corners: Indices, shapes: Indices, sizes: list[int]) -> None:
        self.side = Boxes(blocks.table, corners)
        self.sizes = sizes  # the bytes of each box
        self.size = sum(sizes)
        self.cluster = blocks.cluster
        self.operation = blocks.use.operation if blocks.use.is_received else None
        self._blocks = blocks
        self._shapes = shapes  # a row for each box: its lengths along the grid's axes

    def copies(self, other: Side | Boxes, sending: bool) -> list[BoxCopies]:
        if sending:
            return [self._copies(other, self.side, None)]
        return [self._copies(self.side, other, combining(self._blocks.dtype, self.operation))]

    def copies_of_zeros(self) -> list[BoxCopies]:
        return [self._copies(self.side, self.side, zeroing(self._blocks.dtype))]

    def _copies(
        self, target: Side | Boxes, source: Side | Boxes, arithmetic: Arithmetic | None
    ) -> BoxCopies:
        blocks = self._blocks
        whole = blocks.shapes[0][self._shapes.shape[1] :]
        how = blocks.order, blocks.dtype.itemsize, arithmetic, self.cluster
        return BoxCopies(target, source, self._shapes, whole, *how)

    def parts(self) -> list[Part]:
        """A part for each box."""
        blocks, found = self._blocks, []
        rows = zip(self.side.corners.tolist(), self._shapes.tolist(), strict=True)
        for (block, *corner), cut in rows:
            pointer, shape, strides, dtype = blocks.array(block)
            first = pointer + sum(map(mul, corner, strides))
            shape = (*cut, *shape[len(cut) :])
            shape, strides = (tuple([each[a] for a in blocks.order]) for each in (shape, strides))
            region = Region(Array(first, shape, strides, dtype))
            found.append(blocks.use.part(region, blocks.first_base + block, self.cluster))
        return found

    def split(self, keys: Iterable[int | None]) -> Iterator[Part | Bundle]:
        """Bundles of the boxes with equal keys in a row, and parts for those whose key is None."""
        end = 0
        for key, run in groupby(keys):
            rows = slice(end, end := end + len(list(run)))
            some = Bundle(
                self._blocks, self.side.corners[rows], self._shapes[rows], self.sizes[rows]
            )
            yield from some.parts() if key is None else [some]


class Group(NamedTuple):
    """One of an edge's groups of pieces."""

    number: int  # receives that may meet are applied in this order
    scale: float
    parts: Sequence[Part | Bundle]

    def unbundled(self) -> Group:
        return self._replace(parts=[part for each in self.parts for part in each.parts()])


class Packed(NamedTuple):
    """A part, with its place among packed bytes."""

    number: int  # of its group
    part: Part | Bundle
    offset: int


def packed(groups: list[Group], offsets: list[int]) -> list[Packed]:
    """The parts of some groups that begin at these offsets."""
    return [
        each
        for group, offset in zip(groups, offsets, strict=True)
        for each in in_a_row(group.number, group.parts, offset)
    ]


def in_a_row(number: int, parts: Sequence[Part | Bundle], offset: int) -> list[Packed]:
    offsets = accumulate([part.size for part in parts[:-1]], initial=offset)
    return [Packed(number, *each) for each in zip(parts, offsets, strict=True)]
