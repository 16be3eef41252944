from libc.stdint cimport int64_t, uint32_t

from convertor.memory.pointer cimport Pointer


cdef extern from *:
    """
    #define acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
    #define release(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
    """
    uint32_t acquire(uint32_t *word) nogil
    void release(uint32_t *word, uint32_t value) nogil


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
    cdef readonly object segment, offer
    cdef object process
    cdef int64_t committed, reserved, needed, votes, extents

    cdef Pointer block(self, int64_t number)
    cdef bint reserve(self, int64_t count) except -1
    cdef int64_t try_to_reserve(self, int64_t count, int64_t committed) noexcept
    cdef int64_t take_first(self) noexcept
    cdef int64_t extend(self, int64_t first, int64_t most) noexcept
