"""The one cache of the peers' chunks that this process has mapped, on the host and on its GPUs."""

from __future__ import annotations

import mmap
import threading
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from convertor.memory.pointer import Pointer

from . import pending
from .chunks import DeviceHandle, HostHandle
from .heap import LARGE_BYTES
from .keepers import Keeper, keepers
from .peers import Peer
from .waiting import add

OUT_OF_REACH = "cannot map the peer's device memory"


class Mapping:
    """A peer's chunk, which begins at `first`. A device chunk has a count of its `mappers`."""

    def __init__(self, first: Pointer, nbytes: int, mappers: Pointer | None = None) -> None:
        self.first, self.nbytes, self.mappers = first, nbytes, mappers
        self.uses = WeakSet[Use]()
        self.last_used = time.monotonic()

    def may_close(self) -> bool:
        return self.first.device is None or bool(self.first.device.may_wait())

    def close(self) -> None:
        self.first = Pointer(None, 0)  # which unmaps it now. On a GPU, that waits for all work.
        if self.mappers is not None:
            add(self.mappers.address, -1)


class Use:
    """The owner of pointers into a mapping, which stays for as long as any of them does."""

    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        mapping.uses.add(self)

    def mark_idle(self, since: float) -> None:
        """As `Lease.mark_idle`. Only a large chunk is unmapped early, since others will use it."""
        if self.mapping.nbytes > LARGE_BYTES:
            self.mapping.last_used = since
            pending.trim_soon()


class Mappings(Keeper):
    def __init__(self) -> None:
        self._lock = threading.Lock()  # so that `trim` closes nothing that is about to be used
        self._mapping_lock = threading.RLock()  # a device chunk also needs the page of its count
        self.by_key: dict[object, Mapping] = {}

    def pointer(self, key: object, offset: int, map_chunk: Callable[[], Mapping]) -> Pointer:
        """A byte of the mapping with a key, which `map_chunk` makes if there is none."""
        with self._mapping_lock:
            with self._lock:
                use = Use(self.by_key[key]) if key in self.by_key else None
            if use is None:
                use = Use(map_chunk())
                self.by_key[key] = use.mapping
        use.mapping.last_used = time.monotonic()
        first = use.mapping.first
        return Pointer(use, first.address + offset, first.device, False, first.producer)

    def trim(self, cutoff: float) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            are_closed = True
            for key, mapping in list(self.by_key.items()):
                if mapping.uses or mapping.last_used > cutoff:
                    continue
                if mapping.may_close():
                    self.by_key.pop(key).close()
                else:
                    are_closed = False
            return are_closed
        finally:
            self._lock.release()


mappings = Mappings()
keepers.append(mappings)


def host_memory(peer: Peer, handle: HostHandle) -> Pointer:
    """A byte of a peer's host chunk. It raises `OSError` if that cannot be mapped."""
    chunk_offset, chunk_bytes, offset = handle
    key = peer.token, chunk_offset, chunk_bytes

    def map_chunk() -> Mapping:
        return Mapping(peer.file.map(chunk_offset, chunk_bytes), chunk_bytes)

    try:
        return mappings.pointer(key, offset, map_chunk)
    except OSError:
        pending.give_back_idle_memory()
    return mappings.pointer(key, offset, map_chunk)


def device_memory(peer: Peer, handle: DeviceHandle, gpu: Any) -> Pointer:
    """A byte of a peer's device chunk, on `gpu`. It raises `BufferError` if out of reach."""
    allocation, address, count_offset = handle

    def map_chunk() -> Mapping:
        page, in_page = divmod(count_offset, mmap.PAGESIZE)
        mappers = host_memory(peer, HostHandle(page * mmap.PAGESIZE, mmap.PAGESIZE, in_page))
        if (first := gpu.attach(allocation)) is None:
            peer.ipc_has_failed = True
            raise BufferError(f"{gpu} {OUT_OF_REACH}")
        add(mappers.address, 1)
        return Mapping(first, allocation.nbytes, mappers)

    return mappings.pointer((allocation, gpu), address - allocation.base, map_chunk)


# By GPU and host address: the address for that GPU, and a pointer that keeps the pages mapped.
_pinned: dict[tuple[Any, int], tuple[int, Pointer]] = {}
_pinning = threading.Lock()


def pin_for_good(gpu: Any, first: Pointer, nbytes: int) -> int:
    """The address at which a GPU's streams reach shared host bytes, which may not be the host's."""
    with _pinning:
        if (gpu, first.address) not in _pinned:
            if not any(address == first.address for _, address in _pinned):
                gpu.lock(first.address, first.address + nbytes, False)
            _pinned[gpu, first.address] = gpu.address_of_pinned(first.address), first
        return _pinned[gpu, first.address][0]
