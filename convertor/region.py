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
from datatypes.layout import Layout, Run, run_divisor
from datatypes.primitives import PREDEFINED

from .arrays import Array, as_array
from .memcpy.host import engine
from .memory import Pointer

COMPLEX_TYPECODES = {"Zf": "F", "Zd": "D", "Zg": "G"}  # mpi4py's, and NumPy's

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
            self._set(partial(_items, array, datatype, count, offset), datatype, origin)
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
        return _elements_of(Array(first, (nbytes,), (1,), np.dtype(np.uint8)), "C")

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


def as_region(message: Any, order: str = "C", name: str = "the message") -> Region:
    """The region of any message. The elements of a view, or of a bare array, travel in `order`."""
    if isinstance(message, Region):
        return message
    if isinstance(message, list | tuple):
        return _from_list(message, order)
    array = as_array(message, name)
    return _elements_of(array, order)


def _elements_of(array: Array, order: str) -> Region:
    if order == "F":
        array = Array(array.pointer, array.shape[::-1], array.strides[::-1], array.dtype)
    return Region._of(array.elements, array.dtype, array.pointer.address)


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


def list_items(message: list[Any] | tuple[Any, ...]) -> tuple[Any, Any, Any, Any]:
    """The buffer, count, displacement and type of an mpi4py list, with None for each left out."""
    match message:
        case [buffer, (count, displacement)]:
            return buffer, count, displacement, None
        case [buffer, count] if hasattr(count, "__index__") and not isinstance(count, type):
            return buffer, count, None, None
        case [buffer, datatype]:
            return buffer, None, None, datatype
        case [buffer, (count, displacement), datatype] | [buffer, count, displacement, datatype]:
            return buffer, count, displacement, datatype
        case [buffer, count, datatype]:
            return buffer, count, None, datatype
    raise ValueError(
        "a message list is [buffer, type], [buffer, count, type] or "
        f"[buffer, (count, displacement), type], got {len(message)} item(s)"
    )


def check_writable(region: Region, *, repeats: bool = False) -> None:
    if region._first.readonly:
        raise BufferError(f"cannot write to read-only memory: {region!r}")
    if region._layout.reach.doubles_up and not repeats:
        raise ValueError(
            f"cannot write to a message that overlaps itself (a short stride or a repeated "
            f"index?): {region!r}"
        )


def check_numbers(region: Region, width: int) -> None:
    """A list may name a view's bytes as any type, but no gap may lie in a number that is read."""
    if region._layout.compiled(run_divisor) % width:
        raise BufferError(f"elements of {width} bytes lie across the gaps of {region!r}")


def _items(
    array: Array, datatype: Datatype, count: int, offset: int, item: Datatype | None
) -> tuple[Pointer, Layout]:
    available, datatype = _contiguous_bytes(array), item or datatype
    first, layout = place(datatype, count)
    first += offset
    low, high = first + layout.reach.low, first + layout.reach.high
    if layout.size and not (low >= 0 and high <= available):
        raise IndexError(
            f"{count} item(s) of {datatype} at offset {offset} reach from byte {low} to {high}, "
            f"outside a buffer of {available} bytes"
        )
    return array.pointer + (first if layout.size else 0), layout


def _contiguous_bytes(array: Array) -> int:
    available = array.contiguous_bytes()
    if available is None:
        raise BufferError(
            f"a datatype needs a contiguous buffer, got shape {array.shape} with strides "
            f"{array.strides}; pass the view alone, or the datatype with the whole array"
        )
    return available


def items_of(buffer: Any, datatype: Any, order: str) -> tuple[Array | Region, Datatype]:
    """A list's buffer, as an array if it is contiguous and else as a region; and its type."""
    datatype = COMPLEX_TYPECODES.get(datatype, datatype) if isinstance(datatype, str) else datatype
    if isinstance(buffer, Region):
        region, shown = buffer, repr(buffer)
        if datatype is None:
            datatype = element_of(region._elements())
    else:
        array = as_array(b"" if buffer is None else buffer, "a message list's first item")
        datatype = array.dtype if datatype is None else datatype
        if array.contiguous_bytes() is not None:
            return array, as_datatype(datatype, "a message list's type")
        region = _elements_of(array, order)
        shown = f"shape {array.shape} with strides {array.strides}"

    # `[u[:, 1], MPI.DOUBLE]` only names the elements of a view.
    datatype = as_datatype(datatype, "a message list's type")
    dense = datatype._placed == (0, Run(datatype.extent)) and len(datatype._elements) == 1
    if not dense or not datatype.size:
        raise BufferError(
            f"{datatype} needs a contiguous buffer, got {shown}; "
            "pass the view alone, or the datatype with the whole array"
        )
    return _named(region, datatype), datatype


def _named(region: Region, datatype: Datatype) -> Region:
    """The same bytes as items of a dense type, none of which may lie in two parts of a concat."""
    if region.size % datatype.size:
        raise BufferError(f"{region!r} is no whole number of {datatype}")
    named = Region._of(partial(_fixed, region._first, region._layout), datatype, region._origin)
    named._parts = tuple(_named(part, datatype) for part in region._parts)
    return named


def _fixed(first: Pointer, layout: Layout, _: Datatype | None) -> tuple[Pointer, Layout]:
    return first, layout


def element_of(elements: frozenset[str]) -> Datatype:
    """The type that a message of these elements is counted in."""
    return PREDEFINED[sole(elements) or "BYTE"]


def region_of(array: Array, datatype: Datatype, count: int | None, offset: int = 0) -> Region:
    """`count` items of a contiguous array, or as many as fill it."""
    if count is None:
        count = _count_that_fills(_contiguous_bytes(array) - offset, datatype)
    arrange = partial(_items, array, datatype, count, offset)
    return Region._of(arrange, datatype, array.pointer.address)


def _from_list(message: list[Any] | tuple[Any, ...], order: str) -> Region:
    buffer, count, displacement, datatype = list_items(message)
    buffer, datatype = items_of(buffer, datatype, order)
    count = None if count is None else natural("count", count)
    offset = 0 if displacement is None else natural("displacement", displacement) * datatype.extent
    if isinstance(buffer, Array):
        return region_of(buffer, datatype, count, offset)
    if offset or count not in (None, buffer.size // datatype.size):
        raise BufferError(
            f"count {count} at displacement {displacement or 0} is not the whole of {buffer!r}, "
            "and only a contiguous buffer can be taken in part; slice the view"
        )
    return buffer


def _count_that_fills(nbytes: int, datatype: Datatype) -> int:
    if nbytes < 0:
        raise IndexError(f"the displacement lies {-nbytes} bytes past the end of the buffer")
    if nbytes and (datatype.extent <= 0 or nbytes % datatype.extent):
        raise ValueError(
            f"cannot infer a count: {nbytes} bytes are no multiple of the extent "
            f"{datatype.extent} of {datatype}; pass [buffer, count, type]"
        )
    return nbytes and nbytes // datatype.extent
