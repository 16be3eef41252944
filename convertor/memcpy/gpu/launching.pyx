"""The instruction that launches a kernel."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t

from ...moves.instructions cimport FAILED, FINISHED, Instruction, Place, Step, place_of, zeroed
from .launcher cimport Grid
from .timeline cimport GpuTimeline


@cython.final
cdef class Launching(Instruction):
    """A `Launch` of launches.py, on a timeline that keeps its memory."""

    cdef Grid grid
    cdef Place *places
    cdef int64_t *addresses  # of the places, in this step
    cdef Py_ssize_t count
    cdef bytes parameter
    cdef void *parameters[2]

    def __init__(self, launch, GpuTimeline timeline not None):
        self.text = launch.text
        self.timeline = timeline
        self.grid = Grid(launch.function, launch.blocks, launch.slabs, launch.threads)
        self.count = len(launch.addresses)
        self.places = <Place *>zeroed(self.count, sizeof(Place))
        self.addresses = <int64_t *>zeroed(self.count, sizeof(int64_t))
        for i, side in enumerate(launch.addresses):
            self.places[i] = place_of(side)
        self.parameter = launch.parameter
        self.parameters[0] = self.addresses
        self.parameters[1] = <char *>self.parameter
        timeline.memory += launch.memory

    def __dealloc__(self):
        PyMem_Free(self.places)
        PyMem_Free(self.addresses)

    cdef int run(self, Step step) noexcept nogil:
        cdef Py_ssize_t i
        if (<GpuTimeline>self.timeline).make_room(step) == FAILED:
            return FAILED
        for i in range(self.count):
            self.addresses[i] = step.address(self.places + i)
        cdef int status = (<GpuTimeline>self.timeline).gpu.submit(
            &self.grid, self.parameters, self.timeline.stream
        )
        return (<GpuTimeline>self.timeline).fail(step, status) if status else FINISHED
