"""Memory for the library's own use, pooled because fresh pages cost more than filling them."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from .memory import Device, Pointer

SMALLEST, LARGEST = 12, 28  # pooled sizes, as powers of two
IDLE_BYTES_PER_SIZE = 64 << 20  # or two blocks, one to send and one to receive

Block = tuple[NDArray[np.uint8], int]  # with its address

_idle: dict[int, deque[Block]] = {
    power: deque(maxlen=min(256, max(2, IDLE_BYTES_PER_SIZE >> power)))
    for power in range(SMALLEST, LARGEST + 1)
}


class Lease:
    """Host memory that begins on a cache line, and goes back to its pool with this object."""

    __slots__ = ("_pool", "address", "bytes")

    def __init__(self, nbytes: int) -> None:
        power = max(SMALLEST, (nbytes - 1).bit_length())
        self._pool: deque[Block] | None = None  # until there is a block to give back
        pool = _idle.get(power)
        try:
            self.bytes, self.address = pool.pop() if pool is not None else _allocated(nbytes)
        except IndexError:
            self.bytes, self.address = _allocated(1 << power)
        self._pool = pool

    def __del__(self) -> None:
        if self._pool is not None:
            self._pool.append((self.bytes, self.address))


def scratch(device: Device | None, nbytes: int) -> Pointer:
    if device:
        return device.scratch(nbytes)
    lease = Lease(nbytes)
    return Pointer(lease, lease.address)


def _allocated(nbytes: int) -> Block:
    array = np.empty(nbytes + 64, np.uint8)
    skip = -array.ctypes.data % 64
    return array[skip:], array.ctypes.data + skip
