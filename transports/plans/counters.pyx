"""The instructions by which the host raises and awaits the counters of links."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport uintptr_t

from convertor.moves.instructions cimport FINISHED, NOT_YET, Instruction, zeroed

from ..node.waiting cimport release

from .errors import PlanError

cpdef enum:  # the state of one end of a link
    CLOSED = 1  # it will start no later step
    BROKEN = 2  # it has given up a wait, so what it has sent may be wrong
    LEFT = 4  # it will not touch the link's memory again
    FREED = 8  # that memory is not to be kept for another plan


cdef struct Counter:
    uint32_t *word
    int rank  # of the link's other end, as the program names it


cdef class Counting(Instruction):
    """An instruction on some counters, each given as its address and the peer's rank."""

    cdef Counter *counters
    cdef Py_ssize_t count

    def __init__(self, str verb, list counters):
        self.counters = <Counter *>zeroed(len(counters), sizeof(Counter))
        self.count = len(counters)
        for i, (address, rank) in enumerate(counters):
            self.counters[i] = Counter(<uint32_t *><uintptr_t>address, rank)
        self.text = f"{verb} rank(s) {', '.join([str(rank) for _, rank in counters])}"

    def __dealloc__(self):
        PyMem_Free(self.counters)


@cython.final
cdef class Raise(Counting):
    """Raises this rank's counters to the step's number."""

    def __init__(self, list counters):
        super().__init__("signal to", counters)

    cdef int run(self, Step step) noexcept nogil:
        cdef Counter counter
        for counter in self.counters[:self.count]:
            release(counter.word, step.number)
        return FINISHED


@cython.final
cdef class Await(Counting):
    """Polls the peers' counters until they reach the step's number.

    If they are awaited `by_stream`, only a test waits for them, since it must not hold the stream.
    """

    cdef bint by_stream

    def __init__(self, list counters, bint by_stream):
        super().__init__("check on" if by_stream else "wait for", counters)
        self.by_stream = by_stream

    cdef int run(self, Step step) noexcept nogil:
        cdef Counter counter
        cdef bint is_over, is_broken
        if step.captured:
            return FINISHED
        for counter in self.counters[:self.count]:
            is_over = ends_before(<uintptr_t>counter.word, step, step.number)
            is_broken = is_over and acquire(counter.word + <int>STATE) & BROKEN
            if has_started(counter.word, step) and not (is_broken and self.by_stream):
                continue
            if is_over:
                return peer_has_left(step, counter.rank)
            if not (self.by_stream and step.waits):
                return NOT_YET
        return FINISHED


cpdef bint ends_before(uintptr_t counter, Step step, uint32_t number) noexcept nogil:
    """Whether the end with a counter will not raise it to a number, if it has not done so yet."""
    cdef const uint32_t *words = <uint32_t *>counter
    if acquire(words + <int>STATE):
        return True
    return has_ended(words, step) and <int32_t>(acquire(words + <int>LAST) - number) < 0


cdef int peer_has_left(Step step, int rank) noexcept with gil:
    return step.fail(PlanError(f"rank {rank} has freed or cancelled the plan, or ended, too early"))
