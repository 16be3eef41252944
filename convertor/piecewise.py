"""A message as a transport moves it in fragments, or straight from another layout."""

import mmap
import sys
from typing import Any

import numpy as np

from datatypes.datatype import sole
from datatypes.layout import Run

from . import copying
from .arrays import as_array
from .memcpy.module import Completion, Module, Move
from .memcpy.selection import allowed_modules, is_default, select
from .memory import Pointer
from .messages import as_region
from .region import Region, check_writable
from .scratch import Block, Lease, Pool, scratch
from .standin import StandIn

NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


class Piecewise:
    """Whatever can be wrong with the message is raised here, before anything is posted."""

    def __init__(self, message: Any, sending: bool, order: str, gpu_aware: bool, stream: Any):
        self.region = region = as_region(message, order)
        self._first, self._layout, self.nbytes = region._first, region._layout, region.size
        self._sending, self._given, self._allowed = sending, stream, allowed_modules(None)
        self._module: Module | None = None
        self.device = device = region._first.device
        self._in_reach = device is None or (gpu_aware and device.api == "cuda")
        # The message's own bytes, if a transport can use them as they are.
        self.address = self._first.address if self._in_reach and type(self._layout) is Run else None
        # Whether its device's kernels may copy it to or from another layout.
        self.is_direct = bool(device and device.flat and is_default(device.api, self._allowed))
        if not sending:
            check_writable(region)
        self.ready()
        if self._allowed and self.address is None and self.nbytes:
            select(self._move(self.staging(1), 0, 1), self._allowed)

    def ready(self) -> None:
        """Take the stream that is current now, since fragments move during later calls."""
        self._stream = self.device and self.device.stream(self._given, self._first)

    def keep_from_transport(self) -> None:
        """From now on, stage device memory through the host."""
        if self.device:
            self._in_reach, self.address = False, None

    def settle(self) -> None:
        """Return when no device work touches the message, so that others may."""
        if self.device:
            self.device.settle(self._first, self._stream)

    def staging(self, nbytes: int) -> Pointer:
        """A buffer for a fragment, which the transport can reach."""
        if self.device and not self._in_reach:
            return self.device.pinned(nbytes)
        return scratch(self.device, nbytes)

    def start(
        self, fragment: Pointer, position: int, nbytes: int, uncached: bool = False
    ) -> Completion:
        """Pack into `fragment` if the message is being sent, and else unpack from it."""
        move = self._move(fragment, position, nbytes)
        move.uncached = uncached
        if self.device or not self._module:  # on the host, all fragments take the same
            self._module = select(move, self._allowed)
        return self._module.start(move)

    def copy_from(self, source: Region) -> Completion:
        """Start to fill the beginning of the message from another."""
        return copying.start(
            self._move(source._first, 0, source.size), source._layout, self._allowed
        )

    def _move(self, packed: Pointer, position: int, nbytes: int) -> Move:
        return Move(
            self._layout, self._first, packed, position, nbytes, self._sending, self._stream
        )


def wake_device_of(message: Any) -> None:
    """See `Device.wake`. Only a region or a CuPy array is looked at, since this must be quick."""
    if type(message) is Region or type(message).__module__ == "cupy":
        first = message._first if type(message) is Region else as_array(message, "buf").pointer
        if first.device:
            first.device.wake()


class Reserve(StandIn):
    """Room for a large message that will most likely come in fragments, and so not through it.

    Its pages cost nothing until they are written.
    """

    __slots__ = ("_lease", "_pieces", "bypassed")

    KEPT_BYTES = 1 << 20  # a reserve that has held more is not kept for the next message

    def __init__(self, pieces: Piecewise) -> None:
        self._lease, self._pieces, self.bypassed = Lease(pieces.nbytes, _UNTOUCHED), pieces, False
        self.address, self.nbytes = self._lease.address, pieces.nbytes
        self.element = sole(pieces.region._elements())

    def ready(self) -> None:
        self._pieces.ready()
        self.bypassed = False

    def arrived(self, start: int, stop: int) -> None:
        if stop and not self.bypassed:
            if stop > self.KEPT_BYTES:
                self._lease.forfeit()
            self._pieces.start(Pointer(self._lease, self.address), 0, min(stop, self.nbytes)).wait()


def _untouched(nbytes: int) -> Block:
    array = np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | NO_RESERVE), np.uint8)
    return array, array.ctypes.data


_UNTOUCHED = Pool(_untouched)
