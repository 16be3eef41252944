"""A device array and its host copy, handed back and forth in critical sections."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from datatypes.arguments import choice, naturals, positive
from datatypes.layout import EMPTY

from ..memcpy import gpus, opencl
from ..memory.array import Array, contiguous
from ..memory.in_flight import InFlight
from ..memory.pointer import Pointer, host_bytes
from ..memory.stream import Stream
from ..messages.arrays import as_array
from .blocks import Blocks, Counters
from .exclusion import Exclusion
from .footprint import Footprint, as_view_index, footprint, indexed, is_basic, tidy
from .order import Order
from .strategies import Mapped, Strategy, as_strategy

MODES, SIDES = dict.fromkeys(["r", "w", "rw"]), dict.fromkeys(["host", "device"])


class Mirror:
    """A device array that the host uses as if it were its own.

    Touch the array only in sections: `host`, `device`, or indexing. Their mode is "r", "rw", or
    "w", which fetches nothing and so must write all that it asks for. Only readers share.
    """

    def __init__(self, device_array: Any, strategy: str | Strategy = "lazy") -> None:
        strategy, view = as_strategy(strategy), as_array(device_array, "device_array")
        if view.pointer.device is None:
            raise ValueError(
                f"device_array must be on a device, got a host {type(device_array).__name__}"
            )
        if isinstance(strategy, Mapped):
            raise ValueError('a "mapped" mirror allocates its own memory; use Mirror.zeros')
        if view.pointer.readonly or view.bytes_layout().reach.doubles_up:
            raise BufferError(
                f"device_array must be writable and not overlap itself, got shape {view.shape} "
                f"with strides {view.strides}; mirror a copy of it"
            )
        device = view.pointer.device
        self._begin(
            device_array, strategy, device.new_stream(device.stream(None, view.pointer)), None
        )

    @classmethod
    def zeros(
        cls, shape: Any, dtype: Any = float, strategy: str | Strategy = "lazy", queue: Any = None
    ) -> Mirror:
        """A mirror of a new array: on the current GPU, or on an OpenCL `queue`."""
        strategy, dtype = as_strategy(strategy), np.dtype(dtype)
        shape = tuple(naturals("shape", np.atleast_1d(shape)).tolist()) + dtype.shape
        if dtype.hasobject:
            raise TypeError(f"dtype {dtype} holds Python objects, not bytes")
        if queue is None and not gpus.is_present():
            raise BufferError("there is no GPU for a mirror; pass an OpenCL `queue`")
        stream = (gpus.current() if queue is None else opencl.device_of(queue)).new_stream(queue)
        mirror = cls.__new__(cls)
        if isinstance(strategy, Mapped):
            array, host = stream.mapped(shape, dtype.base)
            mirror._begin(array, strategy, stream, host)
            with mirror.host("w") as values:
                values.reshape(-1).view(np.uint8).fill(0)
        else:
            mirror._begin(stream.zeros(shape, dtype.base), strategy, stream, None)
        return mirror

    def _begin(
        self, array: Any, strategy: Strategy, stream: Stream, mapped: Pointer | None
    ) -> None:
        view = as_array(array, "device_array")
        self._array, self._strategy, self._stream = array, strategy, stream
        self._nbytes, self._is_mapped = view.bytes_layout().size, mapped is not None
        self._host = contiguous(mapped or stream.pinned(self._nbytes), view.shape, view.dtype)
        self._values = np.ndarray(
            view.shape, view.dtype, host_bytes(self._host.pointer, self._nbytes)
        )
        self._exclusion, self._order = Exclusion(), Order(stream)
        assert view.pointer.device
        view.pointer.device.synchronize(view.pointer, None)

        if (block_bytes := strategy.block_bytes) is not None:  # no element may be current in part
            block_bytes = positive("block_bytes", block_bytes)
            block_bytes += -block_bytes % (view.dtype.itemsize or 1)
        ours = Array(stream.own(view.pointer), view.shape, view.strides, view.dtype)
        self._blocks = Blocks(ours, self._host, block_bytes, stream, self._order)
        self._blocks._stale[:] = not self._is_mapped
        self._hand_back = weakref.finalize(self, _hand_back, self._blocks, self._order, stream)
        self._hand_back.atexit = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._host.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._host.dtype

    @property
    def counters(self) -> Counters:
        """The bytes and the copies that have gone each way."""
        return Counters(*self._blocks._counts)

    @contextmanager
    def host(self, mode: str = "rw", where: Any = ...) -> Iterator[np.ndarray[Any, Any]]:
        """A section in which `array[where]` is a current NumPy array."""
        index, mode = as_view_index(where), choice("mode", mode, MODES)
        writing = mode != "r"
        with self._section("host", mode, index) as blocks, ExitStack() as stack:
            self._order.before_host(writing)
            if self._is_mapped:
                stack.enter_context(self._stream.on_host(self._array, writing))
            values, whole = self._values[index], False
            values.flags.writeable = writing
            try:
                self._blocks._enter(True, mode, blocks)
                yield values
                whole = True
            finally:
                values.flags.writeable = False  # a later write would be lost
                if writing:
                    self._blocks._written_on_host(blocks, index, whole)

    @contextmanager
    def device(self, mode: str = "rw", where: Any = ..., stream: Any = None) -> Iterator[Any]:
        """A section in which the device's `array[where]` is current, for work on `stream`."""
        index, mode = as_view_index(where), choice("mode", mode, MODES)
        writing = mode != "r"
        with (
            self._section("device", mode, index) as blocks,
            self._stream.using(self._array, stream) as (array, stream),
        ):
            if where is not ...:
                array = self._stream.indexed(array, tidy(where, self.shape), stream)
            whole = False
            try:
                self._blocks._enter(False, mode, blocks)
                self._order.before_device(stream, writing)
                yield array
                whole = True
            finally:
                self._order.after_device(stream, writing)
                if writing:
                    self._blocks._written_on_device(blocks, whole)

    def prefetch(self, where: Any = ..., to: str = "host") -> None:
        """A hint that a section on the "host" or the "device" will read this. It never waits."""
        to = choice("to", to, SIDES)
        self._check_open()
        start = self._blocks._download if to == "host" else self._blocks._upload
        start(self._footprint(as_view_index(where)).touched)

    def close(self) -> None:
        """Leave the device array current and idle, for use without the mirror.

        That also happens when the mirror is dropped.
        """
        with self._exclusion.held(writing=True):
            self._hand_back()

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, where: Any) -> Any:
        """A copy, from a section of its own. Where NumPy gives a view, it is read-only."""
        basic = is_basic(where)
        with self.host("r", where if basic else ...) as values:
            chosen = values if basic else values[where]
            if not (basic or np.may_share_memory(chosen, values)):  # a field's name gives a view
                return chosen
            chosen = np.array(chosen)
        chosen.flags.writeable = False  # a write to it would be lost
        return chosen[()]

    def __setitem__(self, where: Any, value: Any) -> None:
        if not is_basic(where):
            with self.host("rw") as values:
                values[where] = value
        else:  # assignment leaves the gaps of a record as they are
            with self.host("w" if self.dtype.names is None else "rw", where) as values:
                values[...] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("a mirror is an array only within a section; use its `host`")
        return np.array(self[...], dtype, copy=copy)

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("a Mirror cannot be pickled or copied; take its values with [...]")

    def __repr__(self) -> str:
        return f"<{type(self._strategy).__name__} Mirror of shape {self.shape} and {self.dtype}>"

    @contextmanager
    def _section(self, side: str, mode: str, index: tuple[Any, ...]) -> Iterator[Footprint]:
        blocks = self._footprint(index)
        with self._exclusion.held(mode != "r"):
            self._check_open()
            try:
                yield blocks
            finally:
                self._strategy.after(self._blocks, side, mode, blocks.touched)

    def _footprint(self, index: tuple[Any, ...]) -> Footprint:
        view = indexed(self._host, index)
        offset = view.pointer.address - self._host.pointer.address
        layout = EMPTY if self._is_mapped else view.bytes_layout()  # one copy is never out of date
        return footprint(offset, layout, self._blocks.block_bytes, self._nbytes)

    def _check_open(self) -> None:
        if not self._hand_back.alive:
            raise ValueError("the mirror is closed")


def _hand_back(blocks: Blocks, order: Order, stream: Stream) -> None:
    def finish() -> None:
        blocks.upload(blocks.dirty())
        order.before_host(writing=True)
        stream.record(stream.handle).synchronize()
        InFlight.release_all_finished()  # so that the pinned copy goes now, and not at a bad time

    stream.when_possible(finish)
