"""Keeps a stream's queue from filling, since a launch would then block where no message moves."""

cimport cython

from .ordering cimport is_capturing

from ...memory import watching

cdef enum:
    # The host stays at most twice so many entries ahead. An H100's queue holds 1021 small launches,
    # 733 with 4 kB of parameters and 122 with 32 kB, and the program needs its share.
    ENTRIES = 192

cdef list watchers = watching.watchers
cdef dict backlogs = {}  # by a stream's handle, which CUDA soon gives to another


@cython.final
cdef class Backlog:
    cdef object event  # on the stream, or None
    cdef int entries  # that have been queued since then


cdef make_room(gpu, uintptr_t stream, int entries=1):
    """Come before a command that takes so many entries of a queue on the current device."""
    if not watchers:
        return
    cdef Backlog backlog = backlogs.get(stream)
    if backlog is None:
        backlog = backlogs.setdefault(stream, Backlog())
    backlog.entries += entries
    if backlog.entries < ENTRIES:
        return
    if not is_capturing(stream):
        with cython.critical_section(backlog):
            event = backlog.event
        if event is not None:
            event.synchronize()
        event = gpu.Event(stream)
        with cython.critical_section(backlog):
            backlog.event = event
    backlog.entries = 0
