"""Buffers for the library's own use, pooled because fresh pages cost more than filling them."""

cimport cython
from libc.time cimport time

from .pointer cimport new_pointer

from weakref import WeakSet

import numpy as np

cdef enum:
    SMALLEST = 9  # of the pooled sizes, as powers of two
    LARGEST = 28
    # What a pool keeps of each size; or two blocks, one to send and one to receive.
    IDLE_BYTES = 64 << 20
    IDLE_BLOCKS = 256
    IDLE_SECONDS = 10  # allocating a block again so seldom costs nothing that shows
    LINE = 64

pools = WeakSet()


cdef class Pool:
    """Idle blocks of one memory, by size, up to 2 ** `largest` bytes.

    `allocate(nbytes)` makes a block: an owner and its address. The `device` and the `producer`
    are those of the pointers that it leases. Every `idle_seconds`, a lease drops the blocks that
    have not been needed since the last time, in all pools. Where dropped blocks stay in a cache
    behind `allocate`, `release()` empties that, and says whether it could.
    """

    def __init__(self, allocate, device=None, producer=None, int largest=LARGEST, release=None):
        self.release = release
        self.allocate, self.device, self.producer = allocate, device, producer
        self.shelves, self.largest = [Shelf() for _ in range(largest + 1)], largest
        self.idle_seconds, self.trimmed = IDLE_SECONDS, time(NULL)
        cdef int power
        for power in range(largest + 1):
            (<Shelf>self.shelves[power]).most = min(IDLE_BLOCKS, max(2, IDLE_BYTES >> power))
        pools.add(self)

    cpdef Pointer lease(self, int64_t nbytes):
        """A buffer that comes back to the pool when its last pointer is dropped."""
        cdef int64_t now = time(NULL)
        if self.is_due(now):
            trim_pools()
        self.leased = now
        cdef int power = SMALLEST
        while power <= self.largest and nbytes > <int64_t>1 << power:
            power += 1
        if power > self.largest:
            owner, address = self.new_block(nbytes)
            return new_pointer(owner, address, self.device, False, self.producer)
        cdef Lease lease = Lease.__new__(Lease)
        cdef Shelf shelf = <Shelf>self.shelves[power]
        cdef Block block = shelf.pop()
        if block is None:
            block = Block.__new__(Block)
            block.owner, block.address = self.new_block(<int64_t>1 << power)
        lease.block, lease.shelf = block, shelf
        return new_pointer(lease, block.address, self.device, False, self.producer)

    cdef new_block(self, int64_t nbytes):
        self.recent = max(self.recent, nbytes)
        try:
            return self.allocate(nbytes)
        except MemoryError:
            for pool in list(pools):
                pool.clear()
        return self.allocate(nbytes)

    cdef inline bint is_due(self, int64_t now) noexcept:
        return not 0 <= now - self.trimmed < self.idle_seconds

    cdef trim(self):
        cdef Shelf shelf
        self.trimmed = time(NULL)
        if self.trimmed - self.leased >= IDLE_SECONDS:  # also what it needed before that is idle
            self.recent = 0
            return self.clear()
        for shelf in self.shelves:
            for _ in range(shelf.fewest):
                shelf.pop()
            shelf.fewest = shelf.count
        # The cache is in use for as long as blocks of about its largest size keep coming from it.
        recent, self.peak, self.recent = self.recent, max(self.peak, self.recent), 0
        if self.release is not None and 2 * recent <= self.peak and self.release():
            self.peak = recent

    def clear(self):
        """Drop the idle blocks."""
        cdef Shelf shelf
        for shelf in self.shelves:
            while shelf.pop() is not None:
                pass
        if self.release is not None:
            self.release()


cpdef trim_pools():
    """Drop the blocks that have been idle for long."""
    cdef Pool pool
    for pool in list(pools):
        if pool.is_due(time(NULL)):
            pool.trim()


@cython.final
@cython.no_gc
cdef class Block:
    cdef object owner
    cdef int64_t address
    cdef Block below


@cython.final
@cython.no_gc
cdef class Shelf:
    """A stack of `count` idle blocks of one size. It has had `fewest` since it was trimmed."""

    cdef Block top
    cdef int count, fewest, most

    cdef Block pop(self):
        cdef Block block
        with cython.critical_section(self):
            block = self.top
            if block is not None:
                self.top, block.below = block.below, None
                self.count -= 1
                self.fewest = min(self.fewest, self.count)
        return block

    cdef void push(self, Block block) noexcept:
        with cython.critical_section(self):
            if self.count < self.most:
                block.below, self.top = self.top, block
                self.count += 1


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Lease:
    cdef Block block
    cdef Shelf shelf

    @property
    def owner(self):
        return self.block.owner

    def __dealloc__(self):
        if self.shelf is not None:
            self.shelf.push(self.block)


def _aligned(nbytes):
    array = np.empty(nbytes + LINE, np.uint8)
    return array, array.ctypes.data + -array.ctypes.data % LINE


cdef Pool pageable = Pool(_aligned)
PAGEABLE = pageable


cpdef Pointer scratch(device, int64_t nbytes):
    """A pooled buffer on a device; or for None in host memory, on a cache line."""
    return pageable.lease(nbytes) if device is None else device.scratch(nbytes)
