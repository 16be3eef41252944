"""A message as the contiguous bytes that a transport can send or receive."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from datatypes import Datatype, from_numpy
from datatypes.layout import Run

from . import moving
from .cursor import Convertor
from .memcpy.host import engine
from .memcpy.module import Move
from .memcpy.selection import allowed_modules, select
from .packing import pack
from .region import Region, as_region, check_writable
from .scratch import Lease, scratch


class StandIn(Protocol):
    """`nbytes` at `address` that a transport may use at once, for as long as it holds this."""

    address: int
    nbytes: int
    element: str | None  # the one predefined type that the message is made of, if there is one

    def arrived(self, nbytes: int) -> None:
        """The transport has written the first `nbytes`: put them where they belong."""


def stand_in(message: Any, order: str, sending: bool, gpu_aware: bool, stream: Any) -> StandIn:
    """The message's own bytes if it is contiguous and in reach, and otherwise a staging buffer.

    Device memory is in reach only of a transport that is `gpu_aware`.
    """
    if engine and type(message) is np.ndarray:
        view = message.T if order == "F" else message[...]  # its shape is ours from here on
        if engine.takes(view, sending) and not view.flags.c_contiguous:
            return _OfHostView(view, sending)
    return _OfRegion(as_region(message, order), sending, gpu_aware, stream)


class _OfHostView:
    """The common case, at a fraction of the cost of a region."""

    __slots__ = ("_lease", "_view", "address", "element", "nbytes")

    def __init__(self, view: np.ndarray[Any, Any], sending: bool) -> None:
        self._view, self._lease, self.nbytes = view, Lease(view.nbytes), view.nbytes
        self.address, self.element = self._lease.address, _element_of_dtype(view.dtype)
        if sending:
            pack(view, self._lease.bytes)

    def arrived(self, nbytes: int) -> None:
        packed = self._lease.bytes[: min(nbytes, self.nbytes)]
        if not engine.try_window(self._view, packed, 0, False, None):
            Convertor(self._view).unpack(packed)


class _OfRegion:
    def __init__(self, region: Region, sending: bool, gpu_aware: bool, stream: Any) -> None:
        if not sending:
            check_writable(region)
        first, layout = region._first, region._layout
        device, self.nbytes = first.device, layout.size
        item = region._item
        self.element = _element(item) if isinstance(item, Datatype) else _element_of_dtype(item)
        self._pending: Move | None = None

        if device:
            device.check_stream(stream)
        if self.nbytes == 0:
            self._bytes = scratch(None, 0)
        elif isinstance(layout, Run) and (device is None or gpu_aware):
            self._bytes = first
            if device:
                device.settle(first, stream)
        else:
            pinned = device and not gpu_aware
            size = self.nbytes
            self._bytes = device.pinned(size) if device and pinned else scratch(device, size)
            move = Move(layout, first, self._bytes, 0, size, sending, stream)
            # Chosen now, so that a receive that cannot be unpacked is refused before it is posted.
            self._allowed = [select(move, allowed_modules(None))]
            if sending:
                moving.start(move, self._allowed).wait()
            else:
                self._pending = move
        self.address = self._bytes.address

    def arrived(self, nbytes: int) -> None:
        if move := self._pending:
            # The module holds the staging buffer while a device reads it, so nobody need wait.
            move.nbytes, move.watched, self._pending = min(nbytes, self.nbytes), False, None
            moving.start(move, self._allowed)


def _element(datatype: Datatype) -> str | None:
    return next(iter(datatype._elements)) if len(datatype._elements) == 1 else None


@lru_cache(maxsize=256)
def _element_of_dtype(dtype: np.dtype[Any]) -> str | None:
    return _element(from_numpy(dtype))
