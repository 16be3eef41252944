"""The short way for the common call: a CuPy view, a CuPy buffer and the current stream."""

from typing import Any, NamedTuple

import cupy
from cupy.cuda import get_current_stream
from cupy.cuda.runtime import getDevice, setDevice

from datatypes.folding import strided_bytes
from datatypes.layout import Layout, Run

from ... import settings
from . import device
from .plan import Plan

BYTE = cupy.dtype("u1")


class Shortcut(NamedTuple):
    """A checked message in a CuPy array."""

    layout: Layout
    address: int
    device_id: int


def try_pack(message: Any, out: Any, stream: Any) -> Any:
    known = _known(message, out, stream)
    size = known and out.nbytes >= known.layout.size and _move(known, out, 0, True)
    if not size:
        return None
    if out.dtype is BYTE and out.shape == (size,):
        return out
    return cupy.ndarray(size, BYTE, out.data)


def try_unpack(packed: Any, message: Any, stream: Any) -> bool:
    known = _known(message, packed, stream)
    return bool(known and packed.nbytes == known.layout.size and _move(known, packed, 0, False))


def try_window(message: Any, buffer: Any, start: int, packing: bool, stream: Any) -> int:
    known = _known(message, buffer, stream)
    return _move(known, buffer, start, packing) if known else 0


def _known(message: Any, buffer: Any, stream: Any) -> Shortcut | None:
    if type(buffer) is not cupy.ndarray or not buffer._c_contiguous:
        return None
    if stream is not None or settings.memcpy():
        return None
    if type(message) is cupy.ndarray and message.dtype.names is None:
        layout = strided_bytes(message.shape, message.strides, message.itemsize)
        return Shortcut(layout, message.data.ptr, message.data.device_id)
    return message if type(message) is Shortcut else None


def _move(message: Shortcut, buffer: Any, start: int, packing: bool) -> int:
    (layout, user, index), memory = message, buffer.data
    nbytes = min(buffer.nbytes, layout.size - start)
    low, high, _, doubles_up = layout.reach
    aliased = low - nbytes < memory.ptr - user < high
    if aliased or (doubles_up and not packing) or not nbytes or type(layout) is Run:
        return 0
    if not index == memory.device_id == getDevice():
        return 0
    setDevice(index)  # which gives a new thread its context
    plan = layout.compiled(Plan, device(index))
    if plan.tables:  # those must be kept until the kernel is done
        return 0
    plan.launch(user, memory.ptr, start, start + nbytes, packing, get_current_stream(index).ptr)
    return nbytes
