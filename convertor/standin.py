"""A message as the contiguous bytes that a transport can send or receive."""

from typing import Any

import numpy as np

from datatypes import Datatype, from_numpy
from datatypes.layout import Run

from . import moving
from .memcpy.module import Move
from .memcpy.selection import allowed_modules, select
from .region import Region, check_writable
from .scratch import scratch


class StandIn:
    """`nbytes` at `address` that a transport may use at once, for as long as it holds this object.

    They are the message's own if it is contiguous and in reach, and otherwise a staging buffer.
    Device memory is in reach only of a transport that is `gpu_aware`.
    """

    def __init__(self, region: Region, *, sending: bool, gpu_aware: bool, stream: Any) -> None:
        if not sending:
            check_writable(region)
        first, layout = region._first, region._layout
        device, self.nbytes = first.device, layout.size
        # The name of the one predefined type that the message is made of, if there is just one.
        self.element = _element(region._item)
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
        """The transport has written the first `nbytes`: put them where they belong."""
        if move := self._pending:
            # The module holds the staging buffer while a device reads it, so nobody need wait.
            move.nbytes, move.watched, self._pending = min(nbytes, self.nbytes), False, None
            moving.start(move, self._allowed)


def _element(item: Datatype | np.dtype[Any]) -> str | None:
    names = (item if isinstance(item, Datatype) else from_numpy(item))._elements
    return next(iter(names)) if len(names) == 1 else None
