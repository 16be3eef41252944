"""Memory for the library's own use, pooled because fresh pages cost more than filling them."""

from collections import deque

import numpy as np

from .memory import Device, Pointer

SMALLEST, LARGEST = 12, 28  # pooled sizes, as powers of two
IDLE_BYTES_PER_SIZE = 64 << 20

_idle: dict[int, deque[Pointer]] = {
    power: deque(maxlen=min(256, max(2, IDLE_BYTES_PER_SIZE >> power)))
    for power in range(SMALLEST, LARGEST + 1)
}


class _Lease:
    """Returns a block to its pool when the last pointer into it goes."""

    __slots__ = ("block", "pool")

    def __init__(self, block: Pointer, pool: deque[Pointer]) -> None:
        self.block, self.pool = block, pool

    def __del__(self) -> None:
        self.pool.append(self.block)


def scratch(device: Device | None, nbytes: int) -> Pointer:
    if device:
        return device.scratch(nbytes)
    power = max(SMALLEST, (nbytes - 1).bit_length())
    if power > LARGEST:
        return _allocated(nbytes)
    try:
        block = _idle[power].pop()
    except IndexError:
        block = _allocated(1 << power)
    return Pointer(_Lease(block, _idle[power]), block.address)


def _allocated(nbytes: int) -> Pointer:
    array = np.empty(nbytes + 64, np.uint8)
    return Pointer(array, array.ctypes.data + -array.ctypes.data % 64)  # on a cache line
