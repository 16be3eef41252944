"""Each form of message as a region: arrays, and mpi4py's lists."""

from __future__ import annotations

from functools import partial
from typing import Any

from datatypes import Datatype
from datatypes.arguments import natural
from datatypes.coercion import as_datatype
from datatypes.layout import Layout, Run

from .arrays import Array, as_array
from .memory import Pointer
from .region import Region, element_of, placed_items, whole_bytes

COMPLEX_TYPECODES = {"Zf": "F", "Zd": "D", "Zg": "G"}  # mpi4py's, and NumPy's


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


def region_of(array: Array, datatype: Datatype, count: int | None, offset: int = 0) -> Region:
    """`count` items of a contiguous array, or as many as fill it."""
    if count is None:
        count = _count_that_fills(whole_bytes(array) - offset, datatype)
    arrange = partial(placed_items, array, datatype, count, offset)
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
