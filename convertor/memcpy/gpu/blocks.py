"""The device and pinned memory behind a GPU's pools."""

import gc
import os
from typing import Any
from weakref import WeakSet

import cupy

from ...memory.device import out_of_memory
from ...memory.in_flight import InFlight
from ...memory.pointer import Pointer
from ...memory.pool import Pool
from ...memory.watching import is_stream_held, watchers
from .errors import running_out
from .stream import made_current, mapped_host_memory

LARGEST_LEASE = 24  # as a power of two. Larger blocks are not rounded up, since memory is scarce.
# CUDA cuts smaller allocations from common pages. A peer cannot map one of those where it still has
# a freed one mapped, as caches do, and MPI's among them. So small blocks are cut from whole pages.
PAGE_BYTES = 2 << 20


class Blocks:
    """The `scratch` and `pinned` pools of a `Gpu`, over CuPy pools of their own.

    CuPy's default pool hands out memory that queued kernels still use. These get a block back only
    when its last move is complete, so MPI or another stream may write to it at once.

    Freeing waits for the whole device. So none is given back while there are `spinners`, whose
    kernels may be waiting for the host, or while a stream waits for another process.
    """

    def __init__(self, gpu: Any) -> None:
        self._gpu, self._process, self.spinners = gpu, os.getpid(), WeakSet[object]()
        # A small block that was cut from a large one would keep all of that.
        self._small, self._large = cupy.cuda.MemoryPool(), cupy.cuda.MemoryPool()
        self._host = cupy.cuda.PinnedMemoryPool(mapped_host_memory)
        self.scratch = Pool(self._on_device, gpu, "scratch", LARGEST_LEASE, self._release_device)
        self.pinned = Pool(self._on_host, None, "pinned", LARGEST_LEASE, self._release_host)
        gc.callbacks.append(self._collecting)

    def _on_device(self, nbytes: int) -> tuple[object, int]:
        pool = self._large if nbytes > 1 << LARGEST_LEASE else self._small
        with made_current(self._gpu, cupy.cuda.Stream.null):  # a pool has a free list per stream
            try:
                if nbytes < PAGE_BYTES:
                    pool.malloc(PAGE_BYTES)  # which stays in the pool
                memory = pool.malloc(nbytes)  # on failure, it collects garbage and tries again
            except MemoryError as error:
                cupy.get_default_memory_pool().free_all_blocks()  # for our pool's second attempt
                raise out_of_memory(nbytes, str(self._gpu)) from error
        return memory, memory.ptr

    def allocate(self, nbytes: int) -> Pointer:
        """A device allocation of its own, which is freed with its last pointer."""
        try:
            with running_out(nbytes, self._gpu):
                memory = self._gpu.as_current(cupy.cuda.Memory, nbytes)
        except MemoryError:  # for the caller's second attempt
            self.scratch.clear()
            self._gpu.as_current(cupy.get_default_memory_pool().free_all_blocks)
            raise
        return Pointer(memory, memory.ptr, self._gpu, producer="scratch")

    def may_wait(self) -> bool:
        is_child = os.getpid() != self._process  # which has no GPU
        return not (is_child or self.spinners or is_stream_held())

    def _on_host(self, nbytes: int) -> tuple[object, int]:
        with running_out(nbytes, "pinned"):
            memory = self._gpu.as_current(self._host.malloc, nbytes)
        return memory, memory.ptr

    def _release_device(self) -> bool:
        return self._release(self._small, self._large)

    def _release_host(self) -> bool:
        return self._release(self._host)

    def _release(self, *pools: Any) -> bool:
        if not self.may_wait():
            return False
        InFlight.release_all_finished()
        self._gpu.release_graphs()
        for pool in pools:
            if pool.n_free_blocks():
                self._gpu.as_current(pool.free_all_blocks)
        return True

    def _collecting(self, phase: str, info: dict[str, int]) -> None:
        """CuPy calls `gc.collect` when an allocation fails, which is all that we learn of it."""
        if phase == "start" and info["generation"] == 2:
            # Python's own collections may interrupt anything, and are no reason to wait.
            is_automatic = gc.isenabled() and 0 < gc.get_threshold()[0] < gc.get_count()[0]
            if not is_automatic and self._release():
                for watcher in watchers:
                    watcher.give_back_idle_memory()
                self.scratch.clear()
