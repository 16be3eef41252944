from libc.stdint cimport int64_t, uint32_t

from convertor.memory.pointer cimport Pointer


cdef enum:
    BLOCK_BYTES = 64 << 10
    BLOCKS = 4096
    TICKETS = 1024
    ANSWERS = 1023

cdef enum:  # of a block or a ticket. Its sender sets all but FREE, which says that it has been read.
    FREE
    TAKEN
    FAILED
    FULL  # and any higher value


cdef struct Header:
    uint32_t tickets[TICKETS]  # of buffers in device memory
    uint32_t blocks[BLOCKS]
    uint32_t answers[ANSWERS]  # whether a peer can map such buffers
    uint32_t ended


cdef class Arena:
    cdef Header *header
    cdef Pointer first
    cdef readonly object chunk  # of this process's arena, and None for a peer's
    cdef int64_t committed  # the number of first blocks that have memory
    cdef int64_t reserved  # the number of free blocks that messages being packed will take
    cdef double needed[BLOCKS]  # when each block was last the highest that messages needed
    # Of a peer's: the votes for packing to it through a buffer, and the extents since the last.
    cdef int64_t votes, extents

    cdef Pointer block(self, int64_t number)
    cdef bint reserve(self, int64_t count) except -1
    cdef int64_t try_to_reserve(self, int64_t count, int64_t committed) noexcept
    cdef int64_t take_first(self) noexcept
    cdef int64_t extend(self, int64_t first, int64_t most) noexcept
