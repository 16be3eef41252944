"""CUDA allocations, shared with other processes on the node."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import ClassVar
from weakref import WeakValueDictionary

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from ...memory import Allocation

BUFFER_ID = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
SHAREABLE = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE


def number_at(address: int) -> int | None:
    """Of the allocation that is there now. CUDA never gives two the same."""
    error, number = driver.cuPointerGetAttribute(BUFFER_ID, address)
    return None if error else int(number)


def allocation_at(address: int) -> Allocation | None:
    """None for managed memory, and that of `cudaMallocAsync` or of virtual memory management."""
    number, (error, base, _) = number_at(address), driver.cuMemGetAddressRange(address)
    return None if number is None or error else _exported(number, int(base))


@lru_cache(maxsize=1024)
def _exported(number: int, base: int) -> Allocation | None:
    error, shareable = driver.cuPointerGetAttribute(SHAREABLE, base)
    with suppress(runtime.CUDARuntimeError):
        if shareable and not error:
            return Allocation(bytes(runtime.ipcGetMemHandle(base)), number, base)
    return None


class Mapping:
    """Another process's allocation, on the current device, for as long as this object lives."""

    _open: ClassVar[WeakValueDictionary[tuple[bytes, int], Mapping]] = WeakValueDictionary()

    def __init__(self, handle: bytes) -> None:
        self.address, self._device = 0, cupy.cuda.Device()
        self.address = runtime.ipcOpenMemHandle(handle)

    def __del__(self) -> None:
        with suppress(Exception):  # at exit, CUDA may have gone first
            if self.address:
                with self._device:
                    runtime.ipcCloseMemHandle(self.address)

    @classmethod
    def of(cls, allocation: Allocation) -> Mapping | None:
        """None if this device cannot reach it."""
        key = allocation.handle, runtime.getDevice()
        with suppress(runtime.CUDARuntimeError):
            return cls._open.get(key) or cls._open.setdefault(key, cls(allocation.handle))
        return None
