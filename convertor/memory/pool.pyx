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
        self.shelves, self.largest = [Shelf() for _ in range(largest + 1)], largest
        self.clear()

    cpdef Pointer lease(self, int64_t nbytes):
        """A buffer that comes back to the pool when its last pointer is dropped."""
        cdef int power = SMALLEST
        while power <= self.largest and nbytes > <int64_t>1 << power:
            power += 1
        if power > self.largest:
            owner, address = self.allocate(nbytes)
            return new_pointer(owner, address, self.device, False, self.producer)
        cdef Lease lease = Lease.__new__(Lease)
        cdef Shelf shelf = <Shelf>self.shelves[power]
        cdef Block block = shelf.top
        if block is None:
            block = Block.__new__(Block)
            block.owner, block.address = self.allocate(<int64_t>1 << power)
        else:
            shelf.top, block.below = block.below, None
            shelf.room += 1
        lease.block, lease.shelf = block, shelf
        return new_pointer(lease, block.address, self.device, False, self.producer)

    def clear(self):
        """Drop the idle blocks."""
        cdef Shelf shelf
        cdef int power
        for power, shelf in enumerate(self.shelves):
            shelf.top, shelf.room = None, min(IDLE_BLOCKS, max(2, IDLE_BYTES >> power))


@cython.final
@cython.no_gc
cdef class Block:
    cdef object owner
    cdef int64_t address
    cdef Block below


@cython.final
@cython.no_gc
cdef class Shelf:
    """A stack of idle blocks of one size, with `room` for so many more."""

    cdef Block top
    cdef int room


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Lease:
    cdef Block block
    cdef Shelf shelf

    def __dealloc__(self):
        if self.shelf is not None and self.shelf.room > 0:
            self.block.below, self.shelf.top = self.shelf.top, self.block
            self.shelf.room -= 1


def _aligned(nbytes):
    array = np.empty(nbytes + LINE, np.uint8)
    return array, array.ctypes.data + -array.ctypes.data % LINE


cdef Pool pageable = Pool(_aligned)
PAGEABLE = pageable


cpdef Pointer scratch(device, int64_t nbytes):
    """A pooled buffer on a device; or for None in host memory, on a cache line."""
    return pageable.lease(nbytes) if device is None else device.scratch(nbytes)
