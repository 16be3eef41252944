"""Buffers for the library's own use, pooled because fresh pages cost more than filling them."""

cimport cython

from .pointer cimport new_pointer

import numpy as np

cdef enum:
    SMALLEST = 9  # of the pooled sizes, as powers of two
    LARGEST = 28
    # What a pool keeps of each size; or two blocks, one to send and one to receive.
    IDLE_BYTES = 64 << 20
    IDLE_BLOCKS = 256
    LINE = 64


cdef class Pool:
    """Idle blocks of one memory, by size, up to 2 ** `largest` bytes.

    `allocate(nbytes)` makes a block: an owner and its address. The `device` and the `producer`
    are those of the pointers that it leases.
    """

    def __init__(self, allocate, device=None, producer=None, int largest=LARGEST):
        self.allocate, self.device, self.producer = allocate, device, producer
        self.idle = [[] for _ in range(largest + 1)]

    cpdef Pointer lease(self, int64_t nbytes):
        """A buffer that comes back to the pool when its last pointer is dropped."""
        cdef int power = SMALLEST
        while power < len(self.idle) and nbytes > <int64_t>1 << power:
            power += 1
        if power == len(self.idle):
            owner, address = self.allocate(nbytes)
            return new_pointer(owner, address, self.device, False, self.producer)
        cdef Lease lease = Lease.__new__(Lease)
        cdef list idle = self.idle[power]
        lease.block = idle.pop() if idle else self.allocate(<int64_t>1 << power)
        lease.idle, lease.room = idle, min(IDLE_BLOCKS, max(2, IDLE_BYTES >> power))
        return new_pointer(lease, lease.block[1], self.device, False, self.producer)

    def clear(self):
        """Drop the idle blocks."""
        for idle in self.idle:
            idle.clear()


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Lease:
    cdef tuple block
    cdef list idle
    cdef Py_ssize_t room

    def __dealloc__(self):
        if self.idle is not None and len(self.idle) < self.room:
            self.idle.append(self.block)


def _aligned(nbytes):
    array = np.empty(nbytes + LINE, np.uint8)
    return array, array.ctypes.data + -array.ctypes.data % LINE


cdef Pool pageable = Pool(_aligned)
PAGEABLE = pageable


cpdef Pointer scratch(device, int64_t nbytes):
    """A pooled buffer on a device; or for None in host memory, on a cache line."""
    return pageable.lease(nbytes) if device is None else device.scratch(nbytes)
