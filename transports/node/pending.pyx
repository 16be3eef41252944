"""Work to finish later: one sweep, which steps, waits and set-ups make, and one wait at exit.

A finaliser may run in any thread, within a call of mpi4py's, or in a forked child. So it calls
neither MPI nor a device. It adds its work here, and a child never does any of that.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.time cimport monotonic
from libc.stdint cimport int64_t
from libc.time cimport time, time_t

from convertor.memory.pool cimport trim_pools

from .waiting cimport move_mpi, pause, relax, yield_core

import atexit
import math
import os
import sys
import threading
import warnings
from collections import deque

from mpi4py import MPI

from convertor.memory.watching import watchers

from .keepers import keepers

cpdef enum:
    # Memory is given back after so long, and looked at as often. So none is idle for twice that.
    IDLE_SECONDS = 10

WARNING_SECONDS = 60  # of the wait at exit, after which it says what it waits for


cdef class Work:
    """Something that the library finishes in a later call."""

    cpdef bint advance(self) except -1:
        """Do what takes no waiting for a peer, and say whether it is finished."""
        raise NotImplementedError


@cython.final
cdef class Call(Work):
    """A call that is made once, even if a signal handler's exception cuts it short."""

    cdef object call

    cpdef bint advance(self) except -1:
        call, self.call = self.call, None
        if call is not None:
            call()
        return True


@cython.final
cdef class Ending(Work):
    """Local work that is finished once a function says so."""

    cdef object has_ended

    cpdef bint advance(self) except -1:
        return self.has_ended()


# The work is in three queues, so that a sweep takes no longer where much of it is stuck: that which
# delivers, other work that no sweep has seen, and the rest.
cdef object deliveries = deque(), fresh = deque(), unfinished = deque()
cdef object lock = threading.RLock(), is_finalized = MPI.Is_finalized
cdef bint is_sweeping = False  # a signal handler may call the library in a sweep
cdef bint is_child = False
cdef bint ended = False  # the wait at exit has begun
cdef bint should_linger = False  # some work has had a deadline since the last wait
cdef time_t next_trim = time(NULL) + IDLE_SECONDS

# mpi4py finalises MPI after Python has freed its objects. Until then, sends go on and peers read.
cdef tuple immortal = (deliveries, fresh, unfinished, keepers)
Py_INCREF(immortal)


cpdef add(Work work):
    """Leave work to later sweeps. A finaliser may call this."""
    global should_linger
    (deliveries if work.delivers else fresh).append(work)
    if work.deadline:
        should_linger = True


cpdef add_call(call):
    """Leave a call to the next sweep. A finaliser may call this."""
    cdef Call work = Call.__new__(Call)
    work.call = call
    fresh.append(work)


def add_ending(has_ended):
    """Keep a function that calls no MPI until it returns True. A finaliser may call this."""
    cdef Ending work = Ending.__new__(Ending)
    work.has_ended, work.is_local = has_ended, True
    fresh.append(work)


def listed():
    """All the work that is not finished."""
    return [*deliveries.copy(), *fresh.copy(), *unfinished.copy()]


cpdef bint has_ended() noexcept:
    return ended


cpdef sweep(bint thorough=False, bint informed=False):
    """Finish the new work and the oldest, so that the cost does not grow with what is stuck.

    A `thorough` sweep looks at all work that delivers nothing. A call that has `informed` the
    program of what a peer has done must deliver every receive that has come.
    """
    if len(fresh) or len(unfinished) or len(deliveries):
        advance_queues(informed, thorough, True)


cpdef progress(bint informed):
    """Sweep, and now and then give back idle memory, which may wait for a device."""
    global next_trim
    sweep(False, informed)
    if not 0 < next_trim - time(NULL) <= IDLE_SECONDS:  # the clock may have been set back
        sweep(True)
        next_trim = time(NULL) + IDLE_SECONDS
        trim(monotonic() - IDLE_SECONDS)
        trim_pools()


cdef advance_queues(bint all_deliveries, bint all_others, bint may_call_mpi):
    global is_sweeping
    if is_child:
        return
    may_call_mpi = may_call_mpi and not is_finalized()
    # Another thread's sweep is worth a wait only if the caller relies on the result.
    if not lock.acquire(may_call_mpi and (all_others or (all_deliveries and len(deliveries) > 0))):
        return
    if is_sweeping:
        return lock.release()
    is_sweeping = True
    try:
        advance_queue(deliveries, all_deliveries, may_call_mpi)
        advance_queue(unfinished, all_others, may_call_mpi)
        while fresh:  # which grows where finished work drops the last reference to something
            if not is_finished(fresh[0], may_call_mpi):
                unfinished.append(fresh[0])
            fresh.popleft()
    finally:
        is_sweeping = False
        lock.release()


cdef advance_queue(queue, bint thorough, bint may_call_mpi):
    """Go through all of it, or up to the first work that is unfinished, which moves to the end."""
    for _ in range(len(queue)):
        if is_finished(queue[0], may_call_mpi):
            queue.popleft()
            continue
        queue.rotate(-1)
        if not thorough:
            return


cdef inline bint is_finished(Work work, bint may_call_mpi) except -1:
    return (may_call_mpi or work.is_local) and work.advance()


cdef linger():
    """At the end of a wait, stay for sends that are complete, but move only within MPI."""
    global should_linger
    cdef int64_t polls = 0
    while should_linger:
        should_linger = False
        sweep(True)
        for work in unfinished.copy():
            should_linger |= monotonic() < (<Work>work).deadline
        relax(&polls)


def trim(double cutoff):
    """Give back the memory that has been idle since `cutoff`."""
    global next_trim
    if not is_child and not all([keeper.trim(cutoff) for keeper in keepers]):
        next_trim = time(NULL) + 1


def trim_soon():
    """Have the next step or wait give back idle memory."""
    global next_trim
    next_trim = 0


def sweep_without_mpi():
    advance_queues(False, True, False)


def give_back_idle_memory():
    """For when an allocation has failed. It calls no MPI, since a device's pool may be the caller."""
    sweep_without_mpi()
    trim(math.inf)


class DeviceWatcher:
    """See `convertor.memory.watching.Watcher`."""

    give_back_idle_memory = staticmethod(give_back_idle_memory)

    def pause(self):
        if may_call_mpi_anywhere():
            finish_with_mpi()  # so that no thread goes on probing then
            move_mpi()
        yield_core()

    def holds_stream(self):
        return any([keeper.holds_stream() for keeper in keepers])


cpdef bint may_call_mpi_anywhere() except -1:
    """Whether this thread may call MPI where the program does not expect it, as in a `copy`."""
    if ended or is_child or not MPI.Is_initialized() or is_finalized():
        return False
    level = MPI.Query_thread()
    if level == MPI.THREAD_SERIALIZED:  # another thread may be in MPI now
        return threading.active_count() == 1
    return level == MPI.THREAD_MULTIPLE or MPI.Is_thread_main()


cdef bint is_tied_to_mpi = False


def finish_with_mpi():
    """Have `MPI.Finalize` call `finish`. The first thing that it does is to clear COMM_SELF."""
    global is_tied_to_mpi
    if not is_tied_to_mpi:
        is_tied_to_mpi = True
        MPI.Comm.Set_attr(MPI.COMM_SELF, MPI.Comm.Create_keyval(None, lambda *_: finish()), True)


def finish():
    """The wait at exit. Nobody will read what has yet to come, so it is only for the peers' sake.

    It has no deadline, since a peer may compute for any time before it receives.
    """
    global ended
    cdef int64_t polls = 0
    if ended or is_child or not is_tied_to_mpi or is_finalized():
        return
    ended = True
    cdef bint has_failed = hasattr(sys, "last_value")
    cdef double warn_at = monotonic() + WARNING_SECONDS
    try:
        for keeper in keepers:
            keeper.announce_exit()
        while not has_failed and any([keeper.is_needed_by_peer() for keeper in keepers]):
            if monotonic() > warn_at:
                warn_at = math.inf
                warnings.warn("still waiting for a peer to take a message or a step", RuntimeWarning)
            pause(&polls)
    finally:
        for keeper in keepers:
            keeper.give_up()


class LastHandler:
    """Calls `finish` after all `atexit` handlers, also those that were registered before it.

    Python runs the handlers from the last to the first, and only then drops them.
    """

    has_run = False

    def __call__(self):
        self.has_run = True

    def __del__(self):
        if self.has_run:
            finish()


def enter_child():
    global is_child
    is_child = True


def is_forked_child():
    return is_child


atexit.register(LastHandler())
os.register_at_fork(after_in_child=enter_child)
watchers.append(DeviceWatcher())
