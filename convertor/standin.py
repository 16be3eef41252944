"""A message as the contiguous bytes that a transport can send or receive."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from datatypes import from_numpy
from datatypes.datatype import sole
from datatypes.layout import Run

from .accumulating import Accumulator
from .cursor import Convertor
from .memcpy.host import engine
from .memcpy.module import DONE, SHORTCUTS, Completion, Move, Staging
from .memcpy.selection import allowed_modules, is_default, select
from .messages import as_region
from .operations import as_operation
from .owners import held
from .packing import pack
from .region import Region, check_writable
from .scratch import Lease, scratch

# How a transport uses the bytes, in any combination. APART asks for a staging buffer. BRIEFLY
# promises that all packing and unpacking happens within the present call, which is quicker.
SEND, RECEIVE, APART, BRIEFLY = 1, 2, 4, 8


class StandIn:
    """`nbytes` at `address` that a transport may use, after `ready`, while it holds this."""

    __slots__ = ("address", "element", "nbytes")

    address: int
    nbytes: int
    element: str | None  # the one predefined type that the message is made of, if there is one

    def ready(self) -> None:
        """Return when the bytes may be used: packed, and no longer touched by a device."""

    def arrived(self, start: int, stop: int) -> None:
        """The transport has written these bytes: put them where they belong."""


def stand_in(
    message: Any, use: int, order: str, gpu_aware: bool, op: Any = None, stream: Any = None
) -> StandIn:
    """The message's own bytes if it is contiguous and in reach, and otherwise a staging buffer.

    CUDA memory is in reach only of a transport that is `gpu_aware`. Whatever can be wrong with
    the message is raised here, before anything is posted.
    """
    if type(message) is np.ndarray and op is None and engine:
        view = message.T if order == "F" else message[...]  # its shape is ours from here on
        if engine.takes(view, not use & RECEIVE) and not view.flags.c_contiguous:
            return _OfHostView(view, use)
    elif use & BRIEFLY and op is None and stream is None and order == "C":
        is_region = type(message) is Region
        for shortcuts in SHORTCUTS:
            known = message._shortcut if is_region else message
            if staging := shortcuts.try_stage(known, not use & RECEIVE, not gpu_aware):
                element = sole(message._elements()) if is_region else _element_of(message.dtype)
                return _OfDeviceView(staging, message, use, element)

    region, operation = as_region(message, order), as_operation(op)
    accumulator = Accumulator(region, operation) if operation else None
    if use & RECEIVE and not accumulator:
        check_writable(region)
    if device := region._first.device:
        device.stream(stream)
        gpu_aware = gpu_aware and device.api == "cuda"
    own = isinstance(region._layout, Run) and (device is None or gpu_aware) and not accumulator
    if (own and not use & APART) or region.size == 0:
        return _Itself(region, stream)
    return _Staged(region, use, gpu_aware, accumulator, stream)


def host_is_default() -> bool:
    """Whether nobody has asked for another module between two places in host memory."""
    return is_default("host", allowed_modules(None))


def declined(*_: Any) -> Any:
    return None


# Two compiled steps that spare a small message most of a call's cost. Either may decline.
#
# is_dense(message, datatype_class): whether it is a C-contiguous NumPy array of common numbers,
# bare or in a list that ends in one of the transport's own datatypes.
is_dense = engine.is_dense if engine else declined
# at_once(message, sending, datatype_class): for a blocking call, the message if it is dense; for a
# small view, a contiguous array like it (packed, when sending); and otherwise None.
at_once = engine.at_once if engine else declined


def arrived_at_once(buffer: Any, nbytes: int, message: Any) -> None:
    if nbytes < buffer.nbytes or not engine.try_unpack(buffer, message, None):
        Convertor(message).unpack(buffer.view(np.uint8)[:nbytes])


class Held(StandIn):
    """For a host message that a transport uses as it is: all this does is keep it in place."""

    __slots__ = ("_held",)

    def __init__(self, message: Any) -> None:
        is_list = isinstance(message, list | tuple) and message
        self._held = held(message[0] if is_list else message)


class _Itself(StandIn):
    __slots__ = ("_first", "_stream")

    def __init__(self, region: Region, stream: Any) -> None:
        self._first, self._stream = region._first if region.size else scratch(None, 0), stream
        self.address, self.nbytes = self._first.address, region.size
        self.element = sole(region._elements())

    def ready(self) -> None:
        if self._first.device:
            self._first.device.settle(self._first, self._stream)


class _OfHostView(StandIn):
    """The common case, at a fraction of the cost of a region."""

    __slots__ = ("_held", "_lease", "_sends", "_view")

    def __init__(self, view: np.ndarray[Any, Any], use: int) -> None:
        self._view, self._sends, self.nbytes = view, use & SEND, view.nbytes
        self._held = None if use & BRIEFLY else held(view)
        self._lease = lease = Lease(self.nbytes)
        self.address, self.element = lease.address, _element_of(view.dtype)

    def ready(self) -> None:
        if self._sends and not engine.try_window(self._view, self._lease.bytes, 0, True, None):
            pack(self._view, self._lease.bytes)

    def arrived(self, start: int, stop: int) -> None:
        packed = self._lease.bytes[start : min(stop, self.nbytes)]
        if not engine.try_window(self._view, packed, start, False, None):
            cursor = Convertor(self._view)
            cursor.position = start
            cursor.unpack(packed)


class _OfDeviceView(StandIn):
    """Likewise."""

    __slots__ = ("_message", "_sends", "_staging")

    def __init__(self, staging: Staging, message: Any, use: int, element: str | None) -> None:
        self._staging, self._message, self._sends = staging, message, use & SEND
        self.address, self.nbytes, self.element = staging.address, staging.nbytes, element

    def ready(self) -> None:
        if self._sends:
            self._staging.pack()

    def arrived(self, start: int, stop: int) -> None:
        if stop:  # one message begins at the start
            self._staging.unpack(min(stop, self.nbytes))


class _Staged(StandIn):
    __slots__ = (
        "accumulator",
        "packer",
        "packing",
        "route",
        "unpacker",
        "unpacking",
        "unpacks",
        "use",
    )

    def __init__(
        self, region: Region, use: int, aware: bool, accumulator: Accumulator | None, stream: Any
    ) -> None:
        first, size, device = region._first, region.size, region._first.device
        staging = device.pinned(size) if device and not aware else scratch(device, size)
        self.address, self.nbytes, self.element = staging.address, size, sole(region._elements())
        self.use, self.accumulator = use, accumulator
        self.packing = Move(region._layout, first, staging, 0, size, True, stream)
        # The module holds the staging buffer while a device reads it, so nobody need wait.
        self.unpacking = Move(region._layout, first, staging, 0, size, False, stream, False)
        self.unpacks: Completion = DONE  # the last one
        allowed = allowed_modules(None)
        self.packer = select(self.packing, allowed) if use & SEND else None
        self.unpacker = select(self.unpacking, allowed) if use & RECEIVE else None
        # Those with the same route can share a launch.
        self.route = id(self.packer or self.unpacker), id(device), id(staging.device), id(stream)

    def ready(self) -> None:
        self.unpacks.wait()
        if device := self.packing.user.device:  # the stream that is current now, not at the wait
            self.unpacking.stream = device.stream(self.packing.stream, self.packing.user)
            if self.use != SEND:
                self.route = *self.route[:3], id(self.unpacking.stream)
        if self.packer:
            self.packer.start(self.packing).wait()

    def arrived(self, start: int, stop: int) -> None:
        move, stop = self.unpacking, min(stop, self.nbytes)
        if self.accumulator:
            self.unpacks = self.accumulator.start(move.packed, stop, move.stream)
        elif self.unpacker and stop > start:
            if stop - start < self.nbytes:
                move = replace(move, packed=move.packed + start, start=start, nbytes=stop - start)
            self.unpacks = self.unpacker.start(move)


def all_ready(standins: Iterable[StandIn], *, recurring: bool) -> None:
    """`ready` for each, with one launch for all that can share it."""
    groups: dict[object, list[_Staged]] = defaultdict(list)
    for standin in standins:
        if type(standin) is _Staged and standin.use == SEND:
            groups[standin.route].append(standin)
        else:
            standin.ready()
    started = [
        packer.start_together([each.packing for each in group], recurring)
        for group in groups.values()
        if (packer := group[0].packer)
    ]
    for completions in started:
        for completion in set(completions):
            completion.wait()


def all_arrived(arrivals: Sequence[tuple[StandIn, int]], *, recurring: bool) -> None:
    """`arrived` for the first so many bytes of each, with one launch for all that can share it."""
    groups: dict[object, list[_Staged]] = defaultdict(list)
    for standin, nbytes in arrivals:
        if type(standin) is _Staged and nbytes >= standin.nbytes and not standin.accumulator:
            groups[standin.route].append(standin)
        else:
            standin.arrived(0, nbytes)
    for group in groups.values():
        assert group[0].unpacker
        started = group[0].unpacker.start_together([each.unpacking for each in group], recurring)
        for standin, completion in zip(group, started, strict=True):
            standin.unpacks = completion


@lru_cache(maxsize=256)
def _element_of(dtype: np.dtype[Any]) -> str | None:
    return sole(from_numpy(dtype)._elements)
