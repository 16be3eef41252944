from libc.stdint cimport int32_t, uint32_t, uintptr_t

from convertor.moves.instructions cimport Step

from ..node.waiting cimport acquire, release


cpdef enum:
    STATE = 2  # in words from an end's counter
    PAUSED = 4  # likewise: the last use of a remembered plan that the end has finished
    LAST = 5  # the number of that use's last step, which its stream may not have reached yet


cdef inline bint has_ended(const uint32_t *counter, Step step) noexcept nogil:
    """Whether the end with a counter will start no later step."""
    return acquire(counter + <int>STATE) or acquire(counter + <int>PAUSED) == step.use


cdef inline bint has_started(const uint32_t *counter, Step step) noexcept nogil:
    """Whether the end with a counter has started the step."""
    return <int32_t>(acquire(counter) - step.number) >= 0


cdef inline void mark_paused(uint32_t *counter, Step step) noexcept nogil:
    """Say that this end will start no later step in this use of a remembered plan."""
    release(counter + <int>LAST, step.number)
    release(counter + <int>PAUSED, step.use)


cpdef bint ends_before(uintptr_t counter, Step step, uint32_t number) noexcept nogil
cdef int peer_has_left(Step step, int rank) noexcept with gil
