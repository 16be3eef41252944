"""The short way for the common call: a CuPy view, a CuPy buffer and the current stream."""

from functools import lru_cache
from typing import Any

import cupy
from cupy.cuda import get_current_stream
from cupy.cuda.runtime import getDevice

from datatypes.folding import strided_bytes
from datatypes.layout import Layout, Run

from ... import settings
from ...memory import Pointer, lies_among
from ..in_flight import InFlight
from ..kernels.plan import KEPT_WINDOWS, Plan
from ..module import UNRIVALLED, Staging
from . import device, streams
from .launch import Launch, window

BYTE = cupy.dtype("u1")
LARGEST_STAGED = 32 << 20  # beyond it the general way costs nothing that shows


class Shortcut:
    """A checked message in a CuPy array."""

    __slots__ = ("_first", "_launches", "device_id", "layout", "memory")

    def __init__(self, layout: Layout, first: Pointer, device_id: int) -> None:
        self.layout, self._first, self.device_id = layout, first, device_id
        self._launches: dict[tuple[int, int, int, bool], Launch] = {}
        self.memory: list[object] = []

    def move(self, buffer: Any, start: int, nbytes: int, packing: bool) -> int:
        """Returns `nbytes`, or 0 to decline."""
        memory, index = buffer.data, self.device_id
        if not index == memory.device_id == getDevice():
            return 0
        launch = self.launch(memory.ptr, start, nbytes, packing)
        if launch is None:
            return 0
        stream = get_current_stream(index).ptr
        try:
            launch.on(stream)
        except cupy.cuda.driver.CUDADriverError:  # as in a new thread, which has no context yet
            return 0
        if self.memory and not streams.is_capturing(stream):
            InFlight(streams.record(stream), self.memory)
        return nbytes

    def launch(self, *key: Any) -> Launch | None:
        return self._launches.get(key) or self._prepare(*key)

    def _prepare(self, packed: int, start: int, nbytes: int, packing: bool) -> Launch | None:
        doubles_up = self.layout.reach.doubles_up
        aliased = lies_among(self._first, self.layout, packed, nbytes)
        if aliased or (doubles_up and not packing) or not nbytes or type(self.layout) is Run:
            return None
        plan = self.layout.compiled(Plan, device(self.device_id))
        self.memory, launch = (
            plan.memory,
            window(plan, self._first.address, packed, start, nbytes, packing),
        )
        if len(self._launches) >= KEPT_WINDOWS:
            self._launches.clear()
        self._launches[packed, start, nbytes, packing] = launch
        return launch


def try_pack(message: Any, out: Any, stream: Any) -> Any:
    known = _known(message, out, stream)
    if not (known and (size := known.layout.size) <= out.nbytes and known.move(out, 0, size, True)):
        return None
    if out.dtype is BYTE and out.shape == (size,):
        return out
    return cupy.ndarray((size,), BYTE, out.data)


def try_unpack(packed: Any, message: Any, stream: Any) -> bool:
    known = _known(message, packed, stream)
    if known is None or packed.nbytes != known.layout.size:
        return False
    return known.move(packed, 0, packed.nbytes, False) > 0


def try_window(message: Any, buffer: Any, start: int, packing: bool, stream: Any) -> int:
    if known := _known(message, buffer, stream):
        return known.move(buffer, start, min(buffer.nbytes, known.layout.size - start), packing)
    return 0


def try_stage(message: Any, packing: bool, pinned: bool) -> Staging | None:
    known = _of_message(message)
    if known is None or known.device_id != getDevice() or known.layout.size > LARGEST_STAGED:
        return None
    gpu, size = device(known.device_id), known.layout.size
    if type(known.layout) is Run or (known.layout.reach.doubles_up and not packing):
        return None
    return _Staging(known, gpu.pinned(size) if pinned else gpu.scratch(size))


class _Staging:
    __slots__ = ("_buffer", "_known", "address", "nbytes")

    def __init__(self, known: Shortcut, buffer: Pointer) -> None:
        self._known, self._buffer = known, buffer
        self.address, self.nbytes = buffer.address, known.layout.size

    def pack(self) -> None:
        self._start(self.nbytes, True).synchronize()

    def unpack(self, nbytes: int) -> None:
        event = streams.record(self._start(nbytes, False).ptr)
        InFlight(event, [self._buffer, *self._known.memory])

    def _start(self, nbytes: int, packing: bool) -> Any:
        stream = get_current_stream(self._known.device_id)
        launch = self._known.launch(self.address, 0, nbytes, packing)
        assert launch  # `try_stage` has ruled out all that is declined
        launch.on(stream.ptr)
        return stream


def _known(message: Any, buffer: Any, stream: Any) -> Shortcut | None:
    fit = type(buffer) is cupy.ndarray and buffer._c_contiguous and stream is None
    return _of_message(message) if fit else None


def _of_message(message: Any) -> Shortcut | None:
    if settings.memcpy() or "cuda" not in UNRIVALLED:
        return None
    if type(message) is Shortcut:
        return message
    if type(message) is cupy.ndarray and message.dtype.names is None:
        memory = message.data
        return _view(message.shape, message.strides, message.itemsize, memory.ptr, memory.device_id)
    return None


@lru_cache(maxsize=512)  # a program slices the same faces on every step
def _view(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, address: int, device_id: int
) -> Shortcut:
    return Shortcut(strided_bytes(shape, strides, itemsize), Pointer(None, address), device_id)
