"""CUDA allocations and events, shared with other devices and other processes on the node."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, lru_cache
from itertools import cycle
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory.device import Allocation
from .events import Event

BUFFER_ID = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
SHAREABLE = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE

Mark = bytes  # the handle of an event


def number_at(address: int) -> int | None:
    """The number of the allocation at an address. CUDA never gives two the same."""
    error, number = driver.cuPointerGetAttribute(BUFFER_ID, address)
    return None if error else int(number)


def room_after(address: int) -> int:
    """How many bytes of its allocation follow the one at an address."""
    error, base, size = driver.cuMemGetAddressRange(address)
    return 0 if error else int(base) + int(size) - address - 1


def allocation_at(address: int) -> Allocation | None:
    """None for managed memory, and that of `cudaMallocAsync` or of virtual memory management."""
    number, (error, base, size) = number_at(address), driver.cuMemGetAddressRange(address)
    return None if number is None or error else _exported(number, int(base), int(size))


@lru_cache(maxsize=1024)
def _exported(number: int, base: int, nbytes: int) -> Allocation | None:
    error, shareable = driver.cuPointerGetAttribute(SHAREABLE, base)
    with suppress(runtime.CUDARuntimeError):
        if shareable and not error:
            return Allocation(bytes(runtime.ipcGetMemHandle(base)), number, base, nbytes)
    return None


@cache
def opens_peer(device: int, peer: int) -> bool:
    """Give the current `device` access to the memory of `peer`, if it can have it."""
    if not runtime.deviceCanAccessPeer(device, peer):
        return False
    try:
        runtime.deviceEnablePeerAccess(peer)
    except runtime.CUDARuntimeError as error:
        return bool(error.status == driver.CUresult.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    return True


class Mapping:
    """Another process's allocation, on the current device, for as long as this object lives."""

    _open: ClassVar[WeakValueDictionary[tuple[bytes, int], Mapping]] = WeakValueDictionary()

    def __init__(self, handle: bytes, gpu: Any) -> None:
        self.address, self._gpu = 0, gpu
        self.address = runtime.ipcOpenMemHandle(handle)

    def __del__(self) -> None:
        with suppress(Exception):  # at exit, CUDA may have gone first
            if self.address:
                self._gpu.as_current(runtime.deviceSynchronize)  # closing need not wait
                self._gpu.as_current(runtime.ipcCloseMemHandle, self.address)

    @classmethod
    def of(cls, allocation: Allocation, gpu: Any) -> Mapping | None:
        """None if `gpu`, which is current, cannot reach it."""
        key = allocation.handle, gpu.index
        with suppress(runtime.CUDARuntimeError):
            return cls._open.get(key) or cls._open.setdefault(key, cls(allocation.handle, gpu))
        return None


class Marks:
    """The current device's events for other processes, which must never see one destroyed.

    So a few are used in turn. All are recorded on one stream, and a process that waits for an
    event which has been used again only waits for more than it had to.
    """

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._events = [cupy.cuda.Event(disable_timing=True, interprocess=True) for _ in range(64)]
        handles = [bytes(runtime.ipcGetEventHandle(event.ptr)) for event in self._events]
        _events.update(zip(handles, (event.ptr for event in self._events), strict=True))
        self._turns = cycle(handles)

    def record(self, stream: int) -> bytes:
        handle = next(self._turns)
        self._stream.wait_event(Event(stream))
        runtime.eventRecord(_events[handle], self._stream.ptr)
        return handle


_events: dict[bytes, int] = {}  # ours, which CUDA will not open, and those that have been opened


def wait_for(handle: bytes, stream: int) -> None:
    if handle not in _events:
        try:
            _events[handle] = runtime.ipcOpenEventHandle(handle)
        except runtime.CUDARuntimeError as error:
            raise BufferError(
                f"cannot wait for the marker: its process has ended or is on another node ({error})"
            ) from None
    runtime.streamWaitEvent(stream, _events[handle])
