"""A queue of the library's own on an OpenCL device."""

from __future__ import annotations

import math
import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
import pyopencl.array

from ...memory.in_flight import Event
from ...memory.locks import Lock
from ...memory.pointer import Pointer
from ...memory.stream import Stream
from .commands import OpenclEvent
from .errors import running_out
from .handles import BufferHandle


class Context(Protocol):
    """What a stream needs of its `context.Context`."""

    lock: Lock

    def pointer(self, handle: BufferHandle) -> Pointer: ...

    def stream(self, given: Any, *ends: Pointer) -> Any: ...

    def mapped(self, nbytes: int) -> tuple[object, int]: ...


class OpenclStream(Stream):
    def __init__(self, context: Context, beside: Any) -> None:
        """`beside` is the user's queue."""
        self._context, self._theirs = context, beside
        self.handle = cl.CommandQueue(beside.context, beside.device)
        self._mapping: Any = None
        self._readers, self._mapping_lock = 0, threading.Lock()

    def own(self, pointer: Pointer) -> Pointer:
        handle: BufferHandle = pointer.owner
        return self._context.pointer(BufferHandle(handle.given)) + (
            pointer.address - handle.address
        )

    def record(self, stream: Any) -> Event:
        event = cl.enqueue_marker(stream)
        stream.flush()
        return OpenclEvent(event)

    def follow(self, stream: Any, event: Any) -> None:
        cl.enqueue_barrier(stream, wait_for=[event.event])

    @contextmanager
    def using(self, array: Any, stream: Any) -> Iterator[tuple[Any, Any]]:
        queue = self._theirs if stream is None else self._context.stream(stream)
        is_elsewhere = getattr(array, "queue", queue) != queue
        yield array.with_queue(queue) if is_elsewhere else array, queue

    def indexed(self, array: Any, where: tuple[Any, ...], stream: Any) -> Any:
        if isinstance(array, cl.MemoryObjectHolder):
            array = cl.array.Array(stream, array.size, np.uint8, data=array)
        return array[where]

    def pinned(self, nbytes: int) -> Pointer:
        return Pointer(*self._context.mapped(max(nbytes, 1)), producer="mapped")

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with running_out(math.prod(shape) * dtype.itemsize):
            return cl.array.zeros(self._theirs, shape, dtype)

    def mapped(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Pointer]:
        nbytes = max(math.prod(shape) * dtype.itemsize, 1)
        block = np.empty(nbytes + mmap.PAGESIZE, np.uint8)
        pages = block[-block.ctypes.data % mmap.PAGESIZE :][:nbytes]
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        with running_out(nbytes):
            buffer = cl.Buffer(self.handle.context, flags, hostbuf=pages)
        array = cl.array.Array(self._theirs, shape, dtype, data=buffer)
        return array, Pointer(pages, pages.ctypes.data)

    def when_possible(self, call: Callable[[], None]) -> None:
        self._context.lock.outside(call)

    @contextmanager
    def on_host(self, array: Any, writing: bool) -> Iterator[None]:
        """A driver may keep a copy on the device, but it maps such a buffer where it lies.

        Readers share one mapping, since PoCL cannot map and unmap a buffer from several threads.
        """
        buffer, access = array.base_data, cl.map_flags.READ | writing * cl.map_flags.WRITE
        with self._mapping_lock:
            if not self._readers:
                self._mapping, _ = cl.enqueue_map_buffer(
                    self.handle, buffer, access, 0, (buffer.size,), np.uint8
                )
            self._readers += 1
        try:
            yield
        finally:
            with self._mapping_lock:
                self._readers -= 1
                if not self._readers:
                    self._mapping.base.release(self.handle).wait()
