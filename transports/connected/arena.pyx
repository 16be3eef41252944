"""The memory that a process stages messages in, and that the others on its node map."""

cimport cython
from posix.mman cimport madvise

import mmap
import os
from functools import cache

from convertor.memory.pool import tidiers

from ..node.segment import Offer, attach

cdef int64_t HEADER_BYTES = 64 << 10  # whole pages, on any processor
NBYTES = HEADER_BYTES + BLOCKS * BLOCK_BYTES


@cython.final
cdef class Arena:
    """A header of flags, and blocks. Only its owner takes any, and only it has the `offer`.

    The first blocks have memory `committed` to them. Of those that are free, some are `reserved`
    for messages that are being packed. So many have been `needed` since it was last trimmed.
    A peer's has the `votes` for packing to it through a buffer, and the `extents` since the last.
    """

    def __init__(self, segment, offer=None):
        self.segment, self.offer, self.process = segment, offer, os.getpid()
        self.header = <Header *><int64_t>segment.address
        self.first = Pointer(segment, segment.address + HEADER_BYTES)

    cdef Pointer block(self, int64_t number):
        return self.first.shifted(number * BLOCK_BYTES)

    cdef bint reserve(self, int64_t count) except -1:
        """Whether there is room for so many blocks, which can then be taken without a wait."""
        cdef int64_t wanted = 0
        while (wanted := self.try_to_reserve(count, wanted)):
            if wanted > BLOCKS:
                return False
            try:  # other threads go on meanwhile, so the blocks are counted again
                self.offer.commit(HEADER_BYTES + wanted * BLOCK_BYTES)
            except OSError:
                return False
        return True

    @cython.critical_section
    cdef int64_t try_to_reserve(self, int64_t count, int64_t committed) noexcept:
        """0 if that has worked, or else how many blocks must have been `committed` to it."""
        cdef int64_t seen = 0, lacking = self.reserved + count
        self.committed = max(self.committed, committed)
        while lacking and seen < self.committed:
            lacking -= acquire(self.header.blocks + seen) == FREE
            seen += 1
        if seen + lacking <= BLOCKS:
            self.needed = max(self.needed, seen + lacking)
        if lacking:
            return seen + lacking
        self.reserved += count
        return 0

    @cython.critical_section
    cdef int64_t take_first(self) noexcept:
        """The lowest free block. While a receiver keeps up, a few thus serve, from the cache."""
        cdef int64_t number = 0
        while acquire(self.header.blocks + number) != FREE:
            number += 1
        self.header.blocks[number], self.reserved = TAKEN, self.reserved - 1
        return number

    @cython.critical_section
    cdef int64_t extend(self, int64_t first, int64_t most) noexcept:
        """Take the free blocks that follow one, up to `most` in all, and count them all."""
        cdef int64_t end = first + 1
        while end < min(first + most, self.committed) and acquire(self.header.blocks + end) == FREE:
            self.header.blocks[end], self.reserved = TAKEN, self.reserved - 1
            end += 1
        return end - first

    def unread(self):
        """How many blocks are."""
        return sum([acquire(self.header.blocks + i) != FREE for i in range(self.committed)])

    def trim(self):
        """Give back the memory of blocks that have not been needed since the last time."""
        cdef int64_t end, nbytes
        cdef int advice = mmap.MADV_REMOVE
        if self.process != os.getpid():  # a child shares the memory, but not the counts
            return
        with cython.critical_section(self):
            end = self.committed
            while end > self.needed and not self.reserved and self.header.blocks[end - 1] == FREE:
                end -= 1
            if end < self.committed:
                nbytes, self.committed = (self.committed - end) * BLOCK_BYTES, end
                madvise(<char *>self.first.address + end * BLOCK_BYTES, nbytes, advice)
            self.needed = 0


@cache
def own():
    """This process's. It raises `OSError` if there can be none."""
    offer = Offer(NBYTES, HEADER_BYTES)
    arena = attached[offer.handle] = Arena(offer.segment, offer)
    tidiers.append(arena.trim)
    return arena


attached = {}  # for good, so that what a peer has staged outlasts its process


def arena_of(handle):
    if handle not in attached:
        attached[handle] = Arena(attach(handle))
    return attached[handle]
