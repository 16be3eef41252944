"""CUDA allocations, shared with other devices and other processes on the node."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory.device import Allocation

BUFFER_ID = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
SHAREABLE = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE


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
    """Another process's allocation, on the current device, for as long as this object lives.

    CUDA counts how often a context has opened a handle, so two of these may have the same one.
    """

    def __init__(self, handle: bytes, gpu: Any) -> None:
        self.address, self._gpu = 0, gpu
        self.address = runtime.ipcOpenMemHandle(handle)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.address and not is_finalizing():
            with suppress(Exception):  # CUDA may have failed, or this may be a forked child
                self._gpu.as_current(runtime.deviceSynchronize)  # closing need not wait
                self._gpu.as_current(runtime.ipcCloseMemHandle, self.address)

    @classmethod
    def of(cls, allocation: Allocation, gpu: Any) -> Mapping | None:
        """None if `gpu`, which is current, cannot reach it."""
        with suppress(runtime.CUDARuntimeError):
            return cls(allocation.handle, gpu)
        return None
