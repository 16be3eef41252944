"""Indices that stay on the device. All that the host learns is whether they are in range."""

import math
from functools import cache
from typing import Any

import cupy
import numpy as np

from ...memory.device import Device
from ...memory.pointer import host_bytes
from ..indices import Checked
from .errors import running_out


def checked(given: list[tuple[Any, int, int]], origin: int, gpu: Device) -> Checked | None:
    """See `Device.indices`. The values are CuPy arrays, and it waits for the current stream."""
    if given[0][0].dtype.kind == "b":
        (mask, length, step), *_ = given
        with running_out(8 * length, gpu):
            given = [(cupy.flatnonzero(mask), length, step)]
    shape = np.broadcast_shapes(*(values.shape for values, _, _ in given))
    copy, flag = Checked.empty(gpu, math.prod(shape)), gpu.pinned(1)
    failed = host_bytes(flag, 1)
    failed[0] = 0
    target = gpu.bytes(copy.pointer, 8 * len(copy)).view(np.int64).reshape(shape)
    for number, (values, length, step) in enumerate(given):
        _check()(
            values, length, step, target if number else origin, np.uint64(flag.address), target
        )
    cupy.cuda.get_current_stream().synchronize()
    return None if failed[0] else copy


@cache
def _check() -> Any:
    return cupy.ElementwiseKernel(
        "T given, int64 length, int64 step, int64 before, uint64 flag",
        "int64 index",
        """
        const long long own = given < 0 ? given + length : (long long)given;
        if (own < 0 || own >= length)
            *(char*)flag = 1;
        index = before + own * step;
        """,
        "convertor_check_indices",
    )
