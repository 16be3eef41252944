"""A message, checked against its buffer and compiled once."""

from __future__ import annotations

from typing import Any, SupportsIndex

import numpy as np

from datatypes import Datatype
from datatypes.arguments import integer, natural
from datatypes.coercion import DatatypeLike, as_datatype
from datatypes.datatype import place
from datatypes.layout import Layout

from .arrays import Array, as_array
from .memcpy.host import engine
from .memory import Pointer


class Region:
    """Bytes of a buffer in a given order, checked and compiled once for any number of moves.

    Without a datatype, they are the elements of `buffer` in C order, whatever its strides. With
    one, `buffer` must be contiguous, and they are `count` items whose origin stands on its byte
    `offset`. A region keeps its buffer alive.
    """

    __slots__ = ("__weakref__", "_first", "_item", "_layout", "_shortcut")

    _first: Pointer
    _layout: Layout
    _item: Datatype | np.dtype[Any]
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
        if datatype is not None:
            datatype = as_datatype(datatype, "datatype")
            self._set(*_items(array, datatype, count, offset), datatype)
        elif (count, offset) == (1, 0):
            self._set(*array.elements(), array.dtype)
        else:
            raise ValueError(
                f"count={count} and offset={offset} need a datatype; or slice the array"
            )
        self._shortcut = shortcut_to(self)

    def _set(self, first: Pointer, layout: Layout, item: Datatype | np.dtype[Any]) -> Region:
        self._first, self._layout, self._item, self._shortcut = first, layout, item, None
        return self

    @property
    def size(self) -> int:
        """The number of packed bytes."""
        return self._layout.size

    def __repr__(self) -> str:
        return f"<Region of {self.size} bytes of {self._item} in {self._first.place}>"

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Region holds an address, so it cannot be pickled or copied")


def as_region(message: Any, order: str = "C") -> Region:
    """The region of any message. The elements of a bare array travel in `order`."""
    if isinstance(message, Region):
        return message
    if isinstance(message, list | tuple):
        return _from_list(message)
    array = as_array(message, "the message")
    if order == "F":
        array = Array(array.pointer, array.shape[::-1], array.strides[::-1], array.dtype)
    return Region.__new__(Region)._set(*array.elements(), array.dtype)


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


def check_writable(region: Region) -> None:
    if region._first.readonly:
        raise BufferError(f"cannot unpack into read-only memory: {region!r}")
    if region._layout.reach.doubles_up:
        raise ValueError(
            f"cannot unpack into a message that overlaps itself (a zero or too short stride?): "
            f"{region!r}"
        )


def _items(array: Array, datatype: Datatype, count: int, offset: int) -> tuple[Pointer, Layout]:
    available = _contiguous_bytes(array)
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


def _from_list(message: list[Any] | tuple[Any, ...]) -> Region:
    buffer, count, displacement, datatype = list_items(message)
    array = as_array(b"" if buffer is None else buffer, "a message list's first item")
    datatype = as_datatype(array.dtype if datatype is None else datatype, "a message list's type")
    count = None if count is None else natural("count", count)
    offset = 0 if displacement is None else natural("displacement", displacement) * datatype.extent
    region = Region.__new__(Region)

    if array.contiguous_bytes() is None and offset == 0 and not datatype._arguments:
        # `[u[:, 1], MPI.DOUBLE]` only names the elements of a view.
        first, layout = array.elements()
        items, rest = divmod(layout.size, datatype.size)
        if datatype.size == datatype.extent and count in (None, items) and not rest:
            return region._set(first, layout, datatype)
    if count is None:
        count = _count_that_fills(_contiguous_bytes(array) - offset, datatype)
    return region._set(*_items(array, datatype, count, offset), datatype)


def _count_that_fills(nbytes: int, datatype: Datatype) -> int:
    if nbytes < 0:
        raise IndexError(f"the displacement lies {-nbytes} bytes past the end of the buffer")
    if nbytes and (datatype.extent <= 0 or nbytes % datatype.extent):
        raise ValueError(
            f"cannot infer a count: {nbytes} bytes are no multiple of the extent "
            f"{datatype.extent} of {datatype}; pass [buffer, count, type]"
        )
    return nbytes and nbytes // datatype.extent
