"""A large host edge goes through a ring of a few chunks, which stays in the cache.

That needs both ends to stay in the library, so it happens only while the receiver is *listening*:
it has promised to poll until its step ends, and the sender has too. Otherwise the sender *spills*:
it packs all that is left into the edge's slot, whose pages it commits only then.

    receiver    set listening --> raise its counter --> unpack each chunk that is written
                                        |               or, once spilled, the rest from the slot
    sender                              '--> pack chunks while the ring has room and the receiver
                                             listens; spill if either end leaves its step
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t

from convertor.moves.instructions cimport (
    FAILED, FINISHED, NOT_YET, Fragments, Instruction, Place, Step, place_of, zeroed
)

from ..node.waiting cimport acquire, release
from .counters cimport has_ended, has_started, peer_has_left

cpdef enum:
    CHUNKS = 4
    HEADER_BYTES = 256

cdef enum:
    MOVED = 2  # an answer besides those of an instruction: a chunk has moved, and more may


cdef struct Header:  # before the chunks. Each end writes to its own pair of cache lines.
    uint32_t written  # chunks, in all steps
    uint32_t spilled[2]  # by slot: whether it has the rest of the edge. The receiver clears this.
    uint32_t padding[29]
    uint32_t read  # chunks, in all steps
    uint32_t listening


cdef class RingEnd:
    """One end of the ring at an address, for an edge of `nbytes` whose slots lie at a `Side`.

    `counter` is the address of the other end's, in the link to `rank`. An end without `fragments`
    never streams, and leaves the edge's slots to the step's own copies.
    """

    cdef Header *header
    cdef int64_t chunk_bytes, nbytes
    cdef int64_t position  # how many bytes of the edge this end has moved in this step
    cdef Fragments fragments
    cdef Place slots
    cdef const uint32_t *counter
    cdef int rank

    def __init__(
        self, uintptr_t address, int64_t chunk_bytes, int64_t nbytes, Fragments fragments, slots,
        uintptr_t counter, int rank,
    ):
        self.header = <Header *>address
        self.chunk_bytes = chunk_bytes
        self.nbytes = nbytes
        self.position = nbytes
        self.fragments = fragments
        self.slots = place_of(slots)
        self.counter = <const uint32_t *>counter
        self.rank = rank

    cdef int begin(self, Step step) noexcept nogil:
        """Before this end raises its counter."""

    cdef int advance(self, Step step) noexcept nogil:
        """Move one chunk or all the rest, if that takes no waiting. Some bytes are left."""

    cdef int leave(self, Step step) noexcept nogil:
        """See `Instruction.leave`. Some bytes are left."""

    cdef int move_chunk(self, Step step, uint32_t *count) noexcept nogil:
        """Move the chunk that comes after this end's `count`, and raise that."""
        cdef char *chunk = <char *>self.header + <int>HEADER_BYTES
        cdef int64_t stop = min(self.nbytes, self.position + self.chunk_bytes)
        chunk += count[0] % <int>CHUNKS * self.chunk_bytes
        self.fragments.move(step, self.position, stop, chunk)
        self.position = stop
        release(count, count[0] + 1)
        return MOVED

    cdef void move_rest(self, Step step) noexcept nogil:
        cdef char *slot = <char *>step.address(&self.slots)
        if self.fragments is not None:
            self.fragments.move(step, self.position, self.nbytes, slot + self.position)
        self.position = self.nbytes


@cython.final
cdef class Sender(RingEnd):
    cdef object commit  # gives the slot with a number its pages, or raises
    cdef bint is_committed[2]

    def __init__(self, commit, *arguments):
        super().__init__(*arguments)
        self.commit = commit

    cdef int begin(self, Step step) noexcept nogil:
        self.position = 0
        return FINISHED if step.blocking and self.fragments is not None else self.leave(step)

    cdef int advance(self, Step step) noexcept nogil:
        cdef bint is_over = has_ended(self.counter, step)
        if not has_started(self.counter, step):
            return peer_has_left(step, self.rank) if is_over else NOT_YET
        if is_over:  # so nobody will read the rest
            self.position = self.nbytes
            return FINISHED
        if not acquire(&self.header.listening):
            return self.leave(step)
        if self.header.written - acquire(&self.header.read) == <int>CHUNKS:
            return NOT_YET
        return self.move_chunk(step, &self.header.written)

    cdef int leave(self, Step step) noexcept nogil:
        if not self.is_committed[step.slot] and self.commit_slot(step) == FAILED:
            return FAILED
        self.move_rest(step)
        release(&self.header.spilled[step.slot], True)
        return FINISHED

    cdef int commit_slot(self, Step step) noexcept with gil:
        try:
            self.commit(step.slot)
        except BaseException as error:
            return step.fail(error)
        self.is_committed[step.slot] = True
        return FINISHED


@cython.final
cdef class Receiver(RingEnd):
    cdef int begin(self, Step step) noexcept nogil:
        self.position = 0
        release(&self.header.listening, step.blocking and self.fragments is not None)
        return FINISHED

    cdef int advance(self, Step step) noexcept nogil:
        # The sender writes these three in the opposite order.
        cdef bint is_over = has_ended(self.counter, step)
        cdef bint has_spilled = acquire(&self.header.spilled[step.slot])
        if acquire(&self.header.written) != self.header.read:
            return self.move_chunk(step, &self.header.read)
        if not has_spilled:
            return peer_has_left(step, self.rank) if is_over else NOT_YET
        self.move_rest(step)
        release(&self.header.spilled[step.slot], False)
        return FINISHED

    cdef int leave(self, Step step) noexcept nogil:
        release(&self.header.listening, False)
        return FINISHED


cdef class OnRings(Instruction):
    cdef list kept
    cdef PyObject **ends
    cdef Py_ssize_t count

    def __init__(self, str text, list ends):
        cdef RingEnd end
        self.text = text
        self.kept = ends
        self.ends = <PyObject **>zeroed(len(ends), sizeof(PyObject *))
        for end in ends:
            self.ends[self.count] = <PyObject *>end
            self.count += 1
            self.nbytes += end.nbytes

    def __dealloc__(self):
        PyMem_Free(self.ends)


@cython.final
cdef class Announce(OnRings):
    """Begins the step on each end."""

    cdef Py_ssize_t done  # so that no end begins twice, after an error

    def __init__(self, list ends):
        super().__init__(f"open {len(ends)} ring(s), or pack their edges whole", ends)

    cdef int run(self, Step step) noexcept nogil:
        while self.done < self.count:
            if (<RingEnd>self.ends[self.done]).begin(step) == FAILED:
                return FAILED
            self.done += 1
        self.done = 0
        return FINISHED


@cython.final
cdef class Stream(OnRings):
    """Polls all ends in turn, since each may be what another rank waits for."""

    def __init__(self, list ends):
        super().__init__(f"stream through {len(ends)} ring(s)", ends)

    cdef int run(self, Step step) noexcept nogil:
        cdef PyObject *end
        cdef int answer
        cdef bint has_moved = True, is_stuck = False
        while has_moved:
            has_moved = False
            is_stuck = False
            for end in self.ends[:self.count]:
                if (<RingEnd>end).position < (<RingEnd>end).nbytes:
                    answer = (<RingEnd>end).advance(step)
                    if answer == FAILED:
                        return FAILED
                    has_moved |= answer == MOVED
                    is_stuck |= answer == NOT_YET
        return NOT_YET if is_stuck else FINISHED

    cdef int leave(self, Step step) noexcept nogil:
        cdef PyObject *end
        for end in self.ends[:self.count]:
            if (<RingEnd>end).position < (<RingEnd>end).nbytes:
                if (<RingEnd>end).leave(step) == FAILED:
                    return FAILED
        return FINISHED
