"""This process's heaps: of host memory, of flags that a GPU reaches, and of each GPU's memory."""

from __future__ import annotations

import mmap
import os
import threading
from functools import cache, partial
from typing import Any, NamedTuple

from convertor.memory.device import Allocation
from convertor.memory.pointer import Pointer

from .heap import LARGE_BYTES, Chunk, Heap
from .ranges import FreeRanges, rounded_up
from .segment import MemoryFile, release_pages
from .waiting import load, store

DEVICE_PAGE_BYTES = 2 << 20  # a peer cannot always map a smaller allocation
DEVICE_GRAIN = 256
FLAGS_GRAIN = 128  # processors fetch cache lines in pairs
FIRST_FLAGS_BYTES = 256 << 10

_lock = threading.RLock()  # of the file and its offsets, and of the device heaps
_free_offsets = FreeRanges(1 << 62)


class HostHandle(NamedTuple):
    """Where a peer finds a byte of this process's memory file."""

    chunk_offset: int
    chunk_bytes: int
    offset: int  # in the chunk


class DeviceHandle(NamedTuple):
    """Where a peer finds a byte of a device chunk."""

    allocation: Allocation
    address: int  # in this process
    mappers: int  # the offset in the memory file of the count of the chunk's mappings


_new_file = cache(MemoryFile.new)


def own_file() -> MemoryFile:
    """The one file that holds all host chunks, so that a peer needs only one descriptor."""
    with _lock:
        return _new_file()


class HostChunk(Chunk):
    """A part of the memory file. It takes only addresses until its bytes are committed."""

    def __init__(self, nbytes: int) -> None:
        super().__init__(rounded_up(nbytes, mmap.PAGESIZE))
        self.file = own_file()
        with _lock:
            offset = _free_offsets.take(self.nbytes)
            if offset is None:
                raise MemoryError(f"no file holds {nbytes} bytes")
            self.offset = offset
            try:
                self.first = self.file.map(offset, self.nbytes)
                if os.fstat(self.file.descriptor).st_size < offset + self.nbytes:
                    os.ftruncate(self.file.descriptor, offset + self.nbytes)
            except OSError:
                _free_offsets.give(offset, self.nbytes)
                raise

    def handle(self, offset: int) -> HostHandle:
        return HostHandle(self.offset, self.nbytes, offset)

    def commit(self, offset: int, nbytes: int) -> None:
        self.file.commit(self.offset + offset, nbytes)

    def release(self, offset: int, nbytes: int) -> None:
        release_pages(self.first.address + offset, nbytes)

    def close(self) -> bool:
        with _lock:
            _free_offsets.give(self.offset, self.nbytes)
        return True


class FlagsChunk(HostChunk):
    """A chunk that GPUs may have pinned, so its pages stay. To unpin waits for the whole device."""

    def __init__(self, nbytes: int) -> None:
        super().__init__(nbytes)
        super().commit(0, self.nbytes)

    def commit(self, offset: int, nbytes: int) -> None:
        pass

    def release(self, offset: int, nbytes: int) -> None:
        pass


class FlagsHeap(Heap):
    def trim(self, cutoff: float) -> bool:
        """Nothing, since its chunks stay."""
        return True


class DeviceChunk(Chunk):
    """An allocation of a GPU. It must not be freed while a peer maps it, so the peers count that.

    A peer maps it only while it has a lease there. So once it has no lease, the count only falls.
    """

    def __init__(self, gpu: Any, nbytes: int) -> None:
        # Sizes are rounded to an eighth, so that a message that keeps growing finds its last chunk.
        eighth = 1 << (nbytes.bit_length() - 4)
        super().__init__(rounded_up(nbytes, max(DEVICE_PAGE_BYTES, eighth)))
        self._mappers = flags_heap.lease(4)
        store(self._mappers.address, 0)
        self._gpu = gpu
        self.first = gpu.allocate(self.nbytes)
        self._allocation = gpu.export(self.first.address)
        if self._allocation is None:
            raise BufferError(f"CUDA gives no handle for the memory of {gpu}")

    def handle(self, offset: int) -> DeviceHandle:
        count: HostHandle = self._mappers.owner.handle
        address = self.first.address + offset
        return DeviceHandle(self._allocation, address, count.chunk_offset + count.offset)

    def close(self) -> bool:
        if load(self._mappers.address) or not self._gpu.may_wait():
            return False
        self.first = Pointer(None, 0)  # which frees it now, and waits for the whole device
        return True


host_heap = Heap(HostChunk, mmap.PAGESIZE, LARGE_BYTES)
flags_heap = FlagsHeap(FlagsChunk, FLAGS_GRAIN, FIRST_FLAGS_BYTES)
_device_heaps: dict[Any, Heap] = {}


def device_heap(gpu: Any) -> Heap:
    with _lock:
        if gpu not in _device_heaps:
            _device_heaps[gpu] = Heap(partial(DeviceChunk, gpu), DEVICE_GRAIN, DEVICE_PAGE_BYTES)
        return _device_heaps[gpu]
