"""Indices that stay on the device. All that the host learns is whether they are in range."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from datatypes.layout import Indices

from ...arrays import Array
from ...memory import host_bytes
from . import streams

if TYPE_CHECKING:
    from .gpu import Gpu


class Checked:
    """A private copy of some indices, as int64 from 0 up. It is a `layout.DeviceIndices`."""

    def __init__(self, gpu: Gpu, count: int) -> None:
        pointer = gpu.scratch(8 * count)
        self.address, self._values = pointer.address, gpu.bytes(pointer, 8 * count).view(np.int64)

    def __len__(self) -> int:
        return len(self._values)

    def fetch(self) -> Indices:
        values: Indices = self._values.get()
        return values


def checked(given: Array, length: int, gpu: Gpu) -> tuple[Checked, tuple[int, int] | None]:
    """The copy, and the least and greatest index if any is out of range. It waits for that."""
    stream = cupy.cuda.get_current_stream()
    streams.borrow([given.pointer], stream.ptr, gpu.index)
    memory = cupy.cuda.UnownedMemory(given.pointer.address, 0, given.pointer, gpu.index)
    values = cupy.ndarray(
        given.shape, given.dtype, cupy.cuda.MemoryPointer(memory, 0), given.strides
    )
    if given.dtype.kind == "b":
        values = cupy.flatnonzero(values)

    copy, flag = Checked(gpu, values.size), gpu.pinned(1)
    failed = host_bytes(flag, 1)
    failed[0] = 0
    _check()(values, length, np.uint64(flag.address), copy._values.reshape(values.shape))
    stream.synchronize()
    return copy, (int(values.min()), int(values.max())) if failed[0] else None


@cache
def _check() -> Any:
    return cupy.ElementwiseKernel(
        "T given, int64 length, uint64 flag",
        "int64 index",
        """
        index = given < 0 ? given + length : (long long)given;
        if (index < 0 || index >= length) {
            *(char*)flag = 1;
            index = 0;
        }
        """,
        "convertor_check_indices",
    )
