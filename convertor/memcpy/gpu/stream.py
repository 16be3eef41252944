"""A stream of the library's own on a GPU."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from ...memory.pointer import Pointer
from ...memory.stream import Stream
from . import ordering
from .errors import running_out
from .events import Event


class GpuStream(Stream):
    def __init__(self, gpu: Any) -> None:
        """`gpu` is the `Gpu` that makes it."""
        self._gpu = gpu
        self.handle = gpu.as_current(lambda: cupy.cuda.Stream(non_blocking=True))

    def own(self, pointer: Pointer) -> Pointer:
        ours = pointer + 0
        ours.producer = None
        return ours

    def record(self, stream: Any) -> Event:
        handle = ordering.handle(stream, self._gpu.index)
        event: Event = self._gpu.as_current(self._gpu.Event, handle)
        return event

    def follow(self, stream: Any, event: Any) -> None:
        handle = ordering.handle(stream, self._gpu.index)
        self._gpu.as_current(runtime.streamWaitEvent, handle, event.ptr)

    @contextmanager
    def using(self, array: Any, stream: Any) -> Iterator[tuple[Any, Any]]:
        torch, index = sys.modules.get("torch"), self._gpu.index
        if torch and isinstance(array, torch.Tensor):
            stream = torch.cuda.current_stream(index) if stream is None else stream
            handle = ordering.handle(stream, index)
            theirs = (
                torch.cuda.ExternalStream(handle, index)
                if handle
                else torch.cuda.default_stream(index)
            )
            with torch.cuda.stream(theirs):
                yield array, stream
        elif stream is None:
            yield array, self._gpu.stream(None)
        else:
            is_cupys = isinstance(stream, cupy.cuda.Stream)
            with made_current(self._gpu, stream if is_cupys else _as_cupys(stream, index)):
                yield array, stream

    def pinned(self, nbytes: int) -> Pointer:
        with running_out(nbytes, "pinned"):
            memory = self._gpu.as_current(mapped_host_memory, max(nbytes, 1))
        return Pointer(memory, memory.ptr, producer="pinned")

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with running_out(math.prod(shape) * dtype.itemsize, self._gpu):
            return self._gpu.as_current(cupy.zeros, shape, dtype)

    def mapped(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Pointer]:
        nbytes = math.prod(shape) * dtype.itemsize
        host = self.pinned(nbytes)
        return cupy.ndarray(shape, dtype, self._gpu.bytes(host, nbytes).data), host


def mapped_host_memory(nbytes: int) -> Any:
    """On ROCm, pinned memory is coherent only if it is also mapped, which CuPy's is not."""
    flags = runtime.hostAllocPortable | runtime.hostAllocMapped
    return cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(nbytes, flags), 0)


@contextmanager
def made_current(gpu: Any, stream: Any) -> Iterator[None]:
    """A device and a CuPy stream. The end of `with stream` alone forgets an earlier `use()`."""
    caller, previous = gpu.enter(), cupy.cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        previous.use()
        gpu.leave(caller)


def _as_cupys(stream: Any, index: int) -> Any:
    handle = ordering.handle(stream, index)
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
