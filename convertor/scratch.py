"""Memory for the library's own use, pooled because fresh pages cost more than filling them."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .memory import Device, Pointer

SMALLEST, LARGEST = 12, 28  # pooled sizes, as powers of two
IDLE_BYTES_PER_SIZE = 64 << 20  # or two blocks, one to send and one to receive

Block = tuple[NDArray[np.uint8], int]  # with its address


class Pool:
    """Idle blocks of host memory, by size."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self.allocate = allocate
        self.idle: dict[int, deque[Block]] = {
            power: deque(maxlen=min(256, max(2, IDLE_BYTES_PER_SIZE >> power)))
            for power in range(SMALLEST, LARGEST + 1)
        }


def _allocated(nbytes: int) -> Block:
    array = np.empty(nbytes + 64, np.uint8)
    skip = -array.ctypes.data % 64
    return array[skip:], array.ctypes.data + skip


PAGEABLE = Pool(_allocated)


class Lease:
    """Host memory that begins on a cache line, and goes back to its pool with this object."""

    __slots__ = ("_pool", "address", "bytes")

    def __init__(self, nbytes: int, pool: Pool = PAGEABLE) -> None:
        power = max(SMALLEST, (nbytes - 1).bit_length())
        self._pool: deque[Block] | None = None  # until there is a block to give back
        idle = pool.idle.get(power)
        try:
            self.bytes, self.address = idle.pop() if idle is not None else pool.allocate(nbytes)
        except IndexError:
            self.bytes, self.address = pool.allocate(1 << power)
        self._pool = idle

    def forfeit(self) -> None:
        """Do not go back to the pool."""
        self._pool = None

    def __del__(self) -> None:
        if self._pool is not None:
            self._pool.append((self.bytes, self.address))


def scratch(device: Device | None, nbytes: int) -> Pointer:
    if device:
        return device.scratch(nbytes)
    lease = Lease(nbytes)
    return Pointer(lease, lease.address)
