"""The memory of a queue between the host and a running kernel."""

from typing import Any, NamedTuple

import numpy as np

from ..memcpy.accelerator import Accelerator
from ..memcpy.host import engine
from ..memory.pointer import host_bytes
from ..memory.pool import scratch

APART = 256  # between what the host writes and what the device does

# A wait spins for this long at a time. Once it has lasted a while, it naps in between.
SPIN_SECONDS, PATIENCE_SECONDS, NAP_SECONDS = 50e-6, 5e-3, 200e-6


class Ends(NamedTuple):
    host: "engine.Queue"  # which keeps the memory
    fields: tuple[int, ...]  # `Queue` in convertor_ring.cuh


def new_queue(gpu: Accelerator, dtype: np.dtype[Any], capacity: int, *, sending: bool) -> Ends:
    """From pools, since freeing CUDA memory would wait for any kernel that is still spinning."""

    def pooled(count: int) -> np.ndarray[Any, Any]:
        nbytes = count * dtype.itemsize
        return np.ndarray(count, dtype, host_bytes(scratch(None, nbytes), nbytes))

    stamp_bytes = -(-8 * capacity // APART) * APART
    pinned = gpu.pinned(APART + stamp_bytes + capacity * dtype.itemsize)
    limit, claims = pinned.address, gpu.upload(bytearray(APART))
    stamps, slots = limit + APART, limit + APART + stamp_bytes
    host = engine.Queue(slots, stamps, limit, capacity, dtype, sending, pooled, (pinned, claims))
    return Ends(host, (slots, stamps, limit, claims.address, capacity, dtype.itemsize))
