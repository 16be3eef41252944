# The host's end of a queue that a running kernel has the other end of.

from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from * nogil:
    """
    #define load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
    #define store_release(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
    """
    uint64_t load_acquire(const uint64_t *word)
    void store_release(uint64_t *word, uint64_t value)


cdef extern from "numpy/arrayobject.h":
    object empty_of "PyArray_Empty" (int rank, cnp.npy_intp *shape, void *dtype, int fortran)


cdef uint64_t CLOSED = (<uint64_t>1) << 63


cdef class Queue:
    """Mirrors `Queue` in convertor_ring.cuh. One thread at a time may move records.

    A slot is the host's once the device has stamped it, and the device's once `limit` is past it.
    A slot that is to be filled by the host was last stamped a lap earlier.
    """

    cdef char *slots
    cdef uint64_t *stamps
    cdef uint64_t *limit
    cdef uint64_t lag, flag
    cdef int64_t capacity, record_bytes
    cdef uint64_t position
    cdef Program program
    cdef cnp.dtype dtype
    cdef object allocate, memory

    def __cinit__(self, uintptr_t slots, uintptr_t stamps, uintptr_t limit, int64_t capacity,
                  cnp.dtype dtype not None, bint sending, allocate, memory):
        self.memory = memory  # which a thread may be reading after the ring has gone
        self.slots, self.stamps, self.limit = <char *>slots, <uint64_t *>stamps, <uint64_t *>limit
        self.capacity, self.dtype, self.record_bytes = capacity, dtype, dtype.itemsize
        self.lag, self.allocate = capacity if sending else 0, allocate
        self.program = Program(Run(capacity * dtype.itemsize))
        cdef int64_t slot
        for slot in range(capacity):
            self.stamps[slot] = slot + 1 - capacity
        self.advance(0)

    cdef int64_t available(self, int64_t most) noexcept nogil:
        """How many slots are the host's in a row, up to the end of the lap."""
        cdef int64_t first = self.position % self.capacity, count = 0
        most = min(most, self.capacity - first)
        while count < most and (
            load_acquire(self.stamps + first + count) == self.position + count + 1 - self.lag
        ):
            count += 1
        return count

    cpdef void advance(self, int64_t count) noexcept:
        """Hand slots to the device. Another thread may `close` it meanwhile."""
        with cython.critical_section(self):
            self.position += count
            store_release(self.limit, (self.position + self.capacity - self.lag) | self.flag)

    def close(self):
        self.flag = CLOSED
        self.advance(0)

    @property
    def closed(self):
        return self.flag != 0

    def spin(self, double seconds):
        """Whether a slot has become the host's within that time."""
        cdef bint found = self.available(1)
        cdef double deadline
        if not found:
            with nogil:
                deadline = clock() + seconds
                while not found and clock() < deadline:
                    found = self.available(1)
        return found

    def take(self, int64_t most, bint keep=False):
        """A copy of the next records, or None. With `keep`, their slots stay the host's."""
        cdef cnp.npy_intp count = self.available(most)
        if count == 0:
            return None
        if count * self.record_bytes > UNPOOLED_BYTES:
            batch = self.allocate(count)
        else:
            Py_INCREF(self.dtype)  # NumPy takes this reference
            batch = empty_of(1, &count, <void *>self.dtype, 0)
        self.move(cnp.PyArray_BYTES(batch), count, True)
        if not keep:
            self.advance(count)
        return batch

    def give(self, cnp.ndarray records not None, int64_t first):
        """Send what fits of a contiguous array from its record `first` on, and say how many."""
        cdef int64_t left = cnp.PyArray_NBYTES(records) // self.record_bytes - first
        cdef int64_t count = self.available(left)
        if count:
            self.move(cnp.PyArray_BYTES(records) + first * self.record_bytes, count, False)
            if self.flag:  # another thread has closed it meanwhile, and the kernel may have gone
                return 0
            self.advance(count)
        return count

    cdef move(self, char *records, int64_t count, bint taking):
        cdef int64_t start = self.position % self.capacity * self.record_bytes
        run(self.program, self.slots, records, start, start + count * self.record_bytes, taking)


cdef double clock() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec
