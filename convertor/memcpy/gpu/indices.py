"""Indices that stay on the device. All that the host learns is whether they are in range."""

from functools import cache
from typing import Any

import cupy

from ...memory.device import Device
from ...memory.pointer import host_bytes
from ...memory.watching import wait_for_peers
from ..indices import Checked
from .errors import running_out
from .events import synchronize


def checked(given: list[tuple[Any, int, int]], origin: int, gpu: Device) -> Checked | None:
    """See `Device.indices`. The values are CuPy arrays, and it waits for the current stream."""
    if given[0][0].dtype.kind == "b":
        (mask, length, step), *_ = given
        synchronize(cupy.cuda.get_current_stream().ptr)  # as CuPy would, but messages move
        with running_out(8 * length, gpu):
            given = [(cupy.flatnonzero(mask), length, step)]
    arrays = [values for values, _, _ in given]
    arrays = cupy.broadcast_arrays(*arrays) if len(arrays) > 1 else arrays
    copy, flag = Checked.empty(gpu, arrays[0].size), gpu.pinned(1)
    failed = host_bytes(flag, 1)
    failed[0] = 0
    for number, (values, (_, length, step)) in enumerate(zip(arrays, given, strict=True)):
        _check(number > 0)(values, length, step, origin, copy.address, flag.address)
    synchronize(cupy.cuda.get_current_stream().ptr)
    return None if failed[0] else copy


@cache
def _check(adds: bool) -> Any:
    """It writes through addresses, since making an array of one costs more than the launch."""
    wait_for_peers()  # its first launch loads it, which waits for all work on the device
    return cupy.ElementwiseKernel(
        "T given, int64 length, int64 step, int64 origin, int64 target, int64 flag",
        "",
        f"""
        const long long own = given < 0 ? given + length : (long long)given;
        if (own < 0 || own >= length)
            *(char*)flag = 1;
        long long* index = (long long*)target + i;
        *index = {"*index" if adds else "origin"} + own * step;
        """,
        "convertor_check_indices",
        no_return=True,
    )
