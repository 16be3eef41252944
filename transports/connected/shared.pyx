"""The route for host memory on one node: a chain of extents in the sender's arena.

An extent is a run of blocks. Once it is packed, the word of its first block gives its length and
the next one's first block. The receiver follows, and frees each, which the sender may then use for
the same message. But room for all of it is reserved first, so the sender never waits.
"""

cimport cython
from cpython.time cimport monotonic
from libc.stdint cimport int64_t, uint32_t

from convertor.memory.pointer cimport Pointer
from convertor.memory.pool cimport scratch
from convertor.packing.packer cimport copy_bytes

from ..node.waiting cimport acquire, release
from .arena cimport BLOCK_BYTES, BLOCKS, FAILED, FREE, FULL
from .payload cimport SHARED, absorb, start_pack, unpacks_from

from convertor import settings

from .payload import Failed

cdef enum:
    # A message is cut into about so many extents, so that its receiver can begin early; and
    # into more, so that they stay in the cache. But each thread needs more (exchanges).
    EXTENTS = 8
    MOST_BLOCKS = 4
    THREAD_BLOCKS = 16
    TRIAL_PERIOD = 16  # one extent in so many is packed the other way


cdef inline int64_t blocks_for(int64_t nbytes) noexcept:
    return (nbytes + BLOCK_BYTES - 1) // BLOCK_BYTES


@cython.final
cdef class Packing(Departure):
    """The present extent begins at block `first` and has `count` blocks, after `done` bytes.

    Those were so many `extents`, of which the last took so many `seconds` for a byte.
    """

    cdef Arena arena, reader
    cdef Pointer bounce
    cdef int64_t first, count, most, done, extents
    cdef double seconds

    cdef fill(self):
        cdef int64_t nbytes, following, left = self.fields.nbytes - self.done
        while left:
            if not self.count:
                self.count = self.arena.extend(self.first, min(self.most, blocks_for(left)))
            nbytes = min(left, self.count * BLOCK_BYTES)
            self.pack(self.arena.block(self.first), nbytes)
            left -= nbytes
            following = self.arena.take_first() if left else 0
            release(self.arena.header.blocks + self.first, FULL + self.count * BLOCKS + following)
            self.first, self.count, self.done = following, 0, self.done + nbytes

    cdef pack(self, Pointer target, int64_t nbytes):
        """Straight into an extent, or by way of a buffer in the cache, whichever has been quicker.

        Narrow stores first fetch each line from the core that has read it, and a long copy does not.
        That halves the time where the two share no cache, and adds a fifth where they do.
        """
        cdef Arena reader = self.reader
        cdef bint is_trial = self.extents > 1 and reader.extents >= TRIAL_PERIOD
        cdef double seconds = -monotonic()
        if (reader.votes > 0) != is_trial and nbytes <= MOST_BLOCKS * BLOCK_BYTES:
            self.bounce = self.bounce or scratch(None, MOST_BLOCKS * BLOCK_BYTES)
            start_pack(self.argument, self.bounce, self.done, nbytes).wait()
            copy_bytes(target, self.bounce, nbytes, None)
        else:
            start_pack(self.argument, target, self.done, nbytes).wait()
        seconds = (seconds + monotonic()) / nbytes
        if is_trial:
            reader.votes += 1 if (seconds < self.seconds) != (reader.votes > 0) else -1
            reader.votes, reader.extents = max(-1, min(reader.votes, 2)), 0
        self.seconds, self.extents, reader.extents = seconds, self.extents + 1, reader.extents + 1

    cdef fail(self):
        cdef int64_t i
        with cython.critical_section(self.arena):
            self.arena.reserved -= blocks_for(self.fields.nbytes - self.done) - self.count
        for i in range(1, self.count):
            self.arena.header.blocks[self.first + i] = FREE
        release(self.arena.header.blocks + self.first, FAILED)


cdef Departure departure(Argument argument, Arena arena, Arena reader):
    cdef Packing packing = Packing.__new__(Packing)
    cdef int64_t blocks = blocks_for(argument.nbytes)
    cdef int64_t threads = settings.threads() if blocks >= THREAD_BLOCKS else 1
    if not arena.reserve(blocks):
        return None
    packing.most = max(1, min(blocks // EXTENTS, MOST_BLOCKS))
    if threads > 1:
        packing.most = min(2 * blocks // EXTENTS, threads * THREAD_BLOCKS)
    packing.argument, packing.arena, packing.first = argument, arena, arena.take_first()
    packing.fields.route, packing.fields.nbytes = SHARED, argument.nbytes
    packing.fields.place, packing.reader = packing.first, reader
    return packing


@cython.final
cdef class Following(Arrival):
    cdef Arena arena
    cdef int64_t done
    cdef bint in_place

    cdef bint advance(self, Argument argument) except -1:
        cdef uint32_t *words
        cdef int64_t word, count, nbytes, i
        while self.done < self.fields.nbytes:
            words = self.arena.header.blocks + self.fields.place
            word = acquire(words)
            if word == FAILED:
                release(words, FREE)
                raise Failed
            if word < FULL:
                return False
            count = (word - FULL) // BLOCKS
            nbytes = min(count * BLOCK_BYTES, self.fields.nbytes - self.done)
            if argument is not None:
                source = self.arena.block(self.fields.place)
                absorb(argument, source, self.done, nbytes, self.in_place)
            for i in range(count):
                release(words + i, FREE)
            self.fields.place, self.done = (word - FULL) % BLOCKS, self.done + nbytes
        return True


cdef Arrival arrival(Fields *fields, Arena arena, Argument argument):
    cdef Following following = Following.__new__(Following)
    following.fields, following.arena = fields[0], arena
    following.in_place = argument is not None and unpacks_from(argument, None)
    return following
