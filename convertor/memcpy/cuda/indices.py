"""Indices that stay on the device. All that the host learns is whether they are in range."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from ...arrays import Array
from ...memory import host_bytes
from ..indices import Checked
from . import streams

if TYPE_CHECKING:
    from .gpu import Gpu


def checked(given: Array, length: int, gpu: Gpu) -> tuple[Checked, tuple[int, int] | None]:
    """The copy, and the least and greatest index if any is out of range. It waits for that."""
    stream = cupy.cuda.get_current_stream()
    streams.borrow([given.pointer], stream.ptr, gpu.index)
    values = gpu.array(given)
    if given.dtype.kind == "b":
        values = cupy.flatnonzero(values)

    copy, flag = Checked.empty(gpu, values.size), gpu.pinned(1)
    failed = host_bytes(flag, 1)
    failed[0] = 0
    target = gpu.bytes(copy.pointer, 8 * values.size).view(np.int64).reshape(values.shape)
    _check()(values, length, np.uint64(flag.address), target)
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
