"""The memory that a process stages messages in, and that the others on its node map."""

cimport cython
from cpython.time cimport monotonic
from libc.string cimport memset
from posix.mman cimport madvise

from ..node.waiting cimport acquire, release

import mmap
import threading

from ..node.chunks import HostChunk
from ..node.keepers import Keeper, keepers
from ..node.mappings import host_memory
from ..node.peers import TOKEN

cdef int64_t HEADER_BYTES = 64 << 10  # whole pages, on any processor
cdef int REMOVE = mmap.MADV_REMOVE
NBYTES = HEADER_BYTES + BLOCKS * BLOCK_BYTES


@cython.final
cdef class Arena:
    """A chunk of the heap's file, with a header of flags, and blocks. Only its owner takes any.

    A message takes blocks as it is packed, and its receiver frees them, with no call of the owner's.
    """

    def __init__(self, Pointer memory, chunk=None):
        self.header, self.chunk = <Header *>memory.address, chunk
        self.first = memory.shifted(HEADER_BYTES)

    cdef Pointer block(self, int64_t number):
        return self.first.shifted(number * BLOCK_BYTES)

    cdef bint reserve(self, int64_t count) except -1:
        """Whether there is room for so many blocks, which can then be taken without a wait."""
        cdef int64_t held, wanted = 0
        while (wanted := self.try_to_reserve(count, wanted)):
            if wanted > BLOCKS:
                return False
            held = min(self.committed, wanted)
            try:  # other threads go on meanwhile, so the blocks are counted again
                self.chunk.commit(HEADER_BYTES + held * BLOCK_BYTES, (wanted - held) * BLOCK_BYTES)
            except (MemoryError, OSError):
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
        if 0 < seen + lacking <= BLOCKS:
            self.needed[seen + lacking - 1] = monotonic()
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
        """The number of blocks that their receivers have not read."""
        return sum([acquire(self.header.blocks + i) != FREE for i in range(self.committed)])

    def trim(self, double cutoff):
        """Give back the memory of the blocks that have not been needed since `cutoff`."""
        cdef int64_t end
        with cython.critical_section(self):
            end = self.committed
            while end and self.needed[end - 1] <= cutoff and self.header.blocks[end - 1] == FREE:
                end -= 1
            if end < self.committed and not self.reserved:
                nbytes, self.committed = (self.committed - end) * BLOCK_BYTES, end
                madvise(<char *>self.first.address + end * BLOCK_BYTES, nbytes, REMOVE)


class OwnArena(Keeper):
    """Shared memory needs no wait at exit, since its readers have it mapped."""

    def trim(self, cutoff):
        arenas[TOKEN].trim(cutoff)
        return True

    def announce_exit(self):
        release(&(<Arena>arenas[TOKEN]).header.ended, True)


# By their processes' tokens. They stay for good, so that what a peer has staged outlasts it.
arenas = {}
cdef object lock = threading.Lock()


def own():
    """This process's. It raises `OSError` or `MemoryError` if there can be none."""
    cdef Pointer memory
    with lock:
        if TOKEN not in arenas:
            chunk = HostChunk(NBYTES)
            chunk.commit(0, HEADER_BYTES)
            memory = chunk.first
            memset(<void *>memory.address, 0, sizeof(Header))
            arenas[TOKEN] = Arena(memory, chunk)
            keepers.append(OwnArena())
    return arenas[TOKEN]


def arena_of(peer, handle):
    """A peer's. It raises `OSError` if that cannot be mapped."""
    if peer.token not in arenas:
        arenas.setdefault(peer.token, Arena(host_memory(peer, handle)))
    return arenas[peer.token]
