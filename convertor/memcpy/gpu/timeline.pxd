from libc.stdint cimport uintptr_t

from ...memory.timeline cimport Timeline
from ...moves.instructions cimport Step
from .launcher cimport Caller, Launcher


cdef class GpuTimeline(Timeline):
    cdef readonly Launcher gpu
    cdef object given  # the program's stream, or None for the current one
    cdef object end_later
    cdef list pointers  # whose producers the work is ordered against
    cdef list memory  # that the work needs
    cdef int entries  # of the stream's queue, which its backlog has not yet counted

    # While it is open.
    cdef Caller caller
    cdef list opened  # the pointers, with the parts of any concat
    cdef set producers

    # The last stream that was not being captured, what keeps it, and its thread.
    cdef uintptr_t last
    cdef object owner, thread

    cdef choose_stream(self, stream)
    cdef uintptr_t last_from_anywhere(self) noexcept
    cdef int make_room(self, Step step) noexcept nogil
    cdef int count_entries(self, Step step) noexcept with gil
    cdef int fail(self, Step step, int status) noexcept with gil
