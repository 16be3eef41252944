"""A message, checked against its buffer and compiled once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self, SupportsIndex, TypeVar

import numpy as np

from datatypes import BYTE, Datatype, from_numpy
from datatypes.arguments import integer, natural
from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.datatype import place, sole
from datatypes.elements import only
from datatypes.folding import Placed
from datatypes.layout import Layout, run_divisor
from datatypes.primitives import PREDEFINED
from datatypes.signature import Size, native_size

from .arrays import Array, as_array
from .memcpy.host import engine
from .memory import Pointer

# Gives a region's first byte and layout; or, for a type, those of just these bytes of each item.
Arrange = Callable[[Datatype | None], tuple[Pointer, Layout]]
AnyRegion = TypeVar("AnyRegion", bound="Region")


class Region:
    """Bytes of a buffer in a given order, checked and compiled once for any number of moves.

    Without a datatype, they are the elements of `buffer` in C order, whatever its strides. With
    one, `buffer` must be contiguous, and they are `count` items whose origin stands on its byte
    `offset`. A region keeps its buffer alive.
    """

    __slots__ = (
        "__weakref__",
        "_arrange",
        "_first",
        "_item",
        "_layout",
        "_origin",
        "_parts",
        "_shortcut",
    )

    _first: Pointer
    _layout: Layout
    _item: Datatype | np.dtype[Any]
    _arrange: Arrange
    _origin: int  # the address of its buffer, or of an array's element 0
    _parts: tuple[Region, ...]  # of a concat
    _shortcut: object

    def __init__(
        self,
        buffer: Any,
        datatype: DatatypeLike | None = None,
        count: SupportsIndex = 1,
        offset: SupportsIndex = 0,
    ) -> None:
        count, offset = natural("count", count), integer("offset", offset)
        array = as_array(buffer, "buffer")
        origin = array.pointer.address
        if datatype is not None:
            datatype = as_datatype(datatype, "datatype")
            self._set(partial(placed_items, array, datatype, count, offset), datatype, origin)
        elif (count, offset) == (1, 0):
            self._set(array.elements, array.dtype, origin)
        else:
            raise ValueError(
                f"count={count} and offset={offset} need a datatype; or slice the array"
            )
        prepared(self)

    @classmethod
    def _of(cls, arrange: Arrange, item: Datatype | np.dtype[Any], origin: int) -> Self:
        region = cls.__new__(cls)
        region._set(arrange, item, origin)
        return region

    @classmethod
    def _dense(cls, first: Pointer, nbytes: int) -> Region:
        array = Array(first, (nbytes,), (1,), np.dtype(np.uint8))
        return cls._of(array.elements, array.dtype, first.address)

    def _recipe(self) -> tuple[Arrange, Datatype | np.dtype[Any], Pointer]:
        """For `_of`. It can be pickled but for its pointers, unless the region has parts."""
        return self._arrange, self._item, self._first + (self._origin - self._first.address)

    def _set(self, arrange: Arrange, item: Datatype | np.dtype[Any], origin: int) -> None:
        (self._first, self._layout), self._origin = arrange(None), origin
        self._arrange, self._item, self._parts, self._shortcut = arrange, item, (), None

    @property
    def size(self) -> int:
        """The number of packed bytes."""
        return self._layout.size

    def _elements(self) -> frozenset[str]:
        """The names of the predefined types in it."""
        if self._parts and self._item is BYTE:
            return frozenset().union(*(part._elements() for part in self._parts))
        item = self._item
        return (item if isinstance(item, Datatype) else from_numpy(item))._elements

    def _described(self) -> str:
        content = f"{len(self._parts)} messages" if self._parts else self._item
        return f"{self.size} bytes of {content} in {self._first.place}"

    def __repr__(self) -> str:
        return f"<Region of {self._described()}>"

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Region holds an address, so it cannot be pickled or copied")


def prepared(region: AnyRegion) -> AnyRegion:
    """`region`, ready to be handed to a user, who may move it many times."""
    region._shortcut = shortcut_to(region)
    return region


def shortcut_to(region: Region) -> object:
    """What the `SHORTCUTS` know a region by, or None."""
    first, layout = region._first, region._layout
    if first.device:
        return first.device.shortcut(layout, first)
    return engine.Shortcut(layout, first.address, not first.readonly) if engine else None


def check_writable(region: Region, *, repeats: bool = False) -> None:
    if region._first.readonly:
        raise BufferError(f"cannot write to read-only memory: {region!r}; pass a writable copy")
    if region._layout.reach.doubles_up and not repeats:
        raise ValueError(
            f"cannot write to a message that overlaps itself (a short stride or a repeated "
            f"index?): {region!r}; give each element a place of its own, or combine with op="
        )


def check_numbers(region: Region, width: int) -> None:
    """A list may name a view's bytes as any type, but no gap may lie in a number that is read."""
    if region._layout.compiled(run_divisor) % width:
        raise BufferError(f"elements of {width} bytes lie across the gaps of {region!r}")


def strand_of(
    region: Region, elements: frozenset[str], size: Size = native_size
) -> tuple[Pointer, Layout, Placed]:
    """Where the region's elements of some types are in memory, and among its packed bytes."""
    item = as_datatype(region._item)
    laid_out, packed = item._derived(only, elements, size)
    return *region._arrange(laid_out), place(packed, region.size // item.size)


def placed_items(
    array: Array, datatype: Datatype, count: int, offset: int, item: Datatype | None
) -> tuple[Pointer, Layout]:
    available, datatype = whole_bytes(array), item or datatype
    first, layout = place(datatype, count)
    first += offset
    low, high = first + layout.reach.low, first + layout.reach.high
    if layout.size and not (low >= 0 and high <= available):
        raise IndexError(
            f"{count} item(s) of {datatype} at offset {offset} reach from byte {low} to {high}, "
            f"outside a buffer of {available} bytes; change the count or the offset, or pass more"
        )
    return array.pointer + (first if layout.size else 0), layout


def whole_bytes(array: Array) -> int:
    available = array.contiguous_bytes()
    if available is None:
        raise BufferError(
            f"a datatype needs a contiguous buffer, got shape {array.shape} with strides "
            f"{array.strides}; pass the view alone, or the datatype with the whole array"
        )
    return available


def element_of(elements: frozenset[str]) -> Datatype:
    """The type that a message of these elements is counted in."""
    return PREDEFINED[sole(elements) or "BYTE"]
