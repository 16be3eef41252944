"""Work that is prepared once, and then run for any number of steps without the GIL."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free


@cython.final
cdef class Step:
    """All that changes from one run of some instructions to the next, for so many arrays."""

    def __cinit__(self, Py_ssize_t arrays):
        self.shifts = <int64_t *>zeroed(1 + arrays, sizeof(int64_t))
        self.firsts = [None] * (1 + arrays)
        self.use = 1

    def __dealloc__(self):
        PyMem_Free(self.shifts)

    cpdef Pointer pointer(self, side):
        """The first byte of a `Side` in this step."""
        cdef Place place = place_of(side)
        cdef Pointer like = side.first
        if like.owner is not None and self.firsts[place.base] is not None:
            like = self.firsts[place.base]
        return like.shifted(self.address(&place) - like.address)

    cdef int fail(self, error) noexcept:
        self.error = error
        return FAILED


cdef class Instruction:
    """One operation of a step. After an error it may be run again, and then does nothing twice."""

    cdef int run(self, Step step) noexcept nogil:
        return FINISHED

    cdef int leave(self, Step step) noexcept nogil:
        """The caller of a `blocking` step goes before its end. See that no peer needs it back."""
        return FINISHED

    cdef abandon(self, arrays):
        """The step has failed for good. Work that goes on regardless must keep its `arrays`."""

    def __call__(self, Step step not None):
        """Run it once by itself, and say whether it has finished."""
        cdef int answer
        with nogil:
            answer = self.run(step)
        if answer == FAILED:
            error, step.error = step.error, None
            raise error
        return answer == FINISHED

    def __str__(self):
        return self.text


@cython.final
cdef class Call(Instruction):
    """A Python function of the step. A signal handler may cut it short, so it must bear repeating.

    Work that must not be repeated is a compiled call, which a function that `prepares` returns.
    """

    cdef object function
    cdef bint prepares

    def __init__(self, str text, function, Timeline timeline=None, bint prepares=False):
        self.text = f"in Python, {text}"
        self.function = function
        self.timeline = timeline
        self.prepares = prepares

    cdef int run(self, Step step) noexcept nogil:
        return self.call(step)

    cdef int call(self, Step step) noexcept with gil:
        try:
            result = self.function(step)
            if self.prepares:
                result()
        except BaseException as error:
            return step.fail(error)
        return FINISHED


cdef class Fragments:
    """The packs into a buffer, or the unpacks from it, for a caller that moves any part of them."""

    cdef void move(self, Step step, int64_t start, int64_t stop, char *packed) noexcept nogil:
        """Move the buffer's bytes from `start` to `stop`, which lie at `packed` instead.

        A few of them are taken to be a chunk that another core uses too.
        """


cdef Place place_of(side) except *:
    return Place((<Pointer?>side.first).address, side.slot_stride, side.base)


cdef void *zeroed(size_t count, size_t size) except NULL:
    """Memory for an instruction's records, which `PyMem_Free` gives back."""
    cdef void *memory = PyMem_Calloc(count, size)
    if memory == NULL:
        raise MemoryError
    return memory
