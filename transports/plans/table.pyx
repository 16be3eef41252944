"""The one way to run a step: a list of instructions, and the place in it. It needs no GIL.

The GIL is taken only for an error, for an instruction that is a Python call, for arrays whose
strides or alignment differ from the last step's, and for a stream other than the last call's.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport uintptr_t

from convertor.memory.timeline cimport Timeline
from convertor.moves.instructions cimport FAILED, FINISHED, NOT_YET, Instruction, zeroed

from ..node.pending cimport progress
from ..node.waiting cimport claim, probe, release, spin
from .counters cimport mark_paused
from .reading cimport flattened

from mpi4py import MPI

from ..node.pending import is_forked_child
from .errors import PlanError

cdef enum:
    CAPTURED_SLOT = 2
    KEPT_PLACEMENTS = 16
    WIDEST_WORD = 16  # of a kernel
    LONG_BYTES = 128 << 10  # less is over in microseconds, a few times what the GIL costs


@cython.final
cdef class Listing:
    """The instructions of `Start` and of `Wait`, or other objects, to be read without the GIL."""

    def __init__(self, start, wait=()):
        self.kept = (*start, *wait)
        self.starts = len(start)
        self.items = <PyObject **>zeroed(len(self.kept), sizeof(PyObject *))
        for each in self.kept:
            self.items[self.count] = <PyObject *>each
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.items)


@cython.final
cdef class Placement:
    """The instructions for arrays of certain strides, wherever those lie."""

    def __init__(self, Reading arrays, lower):
        cdef Py_ssize_t i
        self.strides = arrays.strides
        self.overlaps = arrays.overlaps
        self.origins = <int64_t *>zeroed(arrays.count, sizeof(int64_t))
        for i in range(arrays.count):
            self.origins[i] = arrays.address(i)
        self.lower = lower
        self.listings = {}

    def __dealloc__(self):
        PyMem_Free(self.origins)

    cdef Listing listing(self, int64_t alignment, bint has_timelines):
        cdef Listing listing = self.listings.get(alignment)
        cdef Instruction instruction
        cdef int64_t nbytes = 0
        if listing is None:
            listing = Listing(*self.lower(alignment))
            for instruction in listing.kept:
                nbytes += instruction.nbytes
            listing.alignment = alignment
            listing.is_long = nbytes >= LONG_BYTES or has_timelines  # a driver may block
            self.listings[alignment] = listing
        return listing


@cython.final
cdef class Table:
    """The steps of a channel on some `arrays`.

    For a `Reading` of those or of others, `place` gives the `lower` of a `Placement`.
    """

    def __init__(self, origin, channel, Arrays arrays, place):
        self.origin = origin
        self.context = channel.setting.context
        self.dispatchers = self.context.dispatchers
        self.held = channel.setting.held
        self.step = arrays.step
        self.arrays = arrays
        self.channel = channel
        self.place = place
        self.placements = []
        self.counters = [link.address(link.ours) for link in channel.links]
        self.timelines = Listing(channel.setting.timelines.values())
        self.placement = self.own_placement = self.listed = self.placement_for(arrays.own)
        self.listing = self.listed.listings[WIDEST_WORD]

    def lines(self):
        """Its instructions, in words."""
        cdef Listing listing = self.own_placement.listings[WIDEST_WORD]
        lines = [f"  {instruction}" for instruction in listing.kept]
        return ["Start:", *lines[: listing.starts], "Wait:", *lines[listing.starts :]]

    cdef Placement placement_for(self, Reading arrays):
        cdef Placement placement
        for placement in self.placements:
            if not self.arrays.takes_any_strides:
                return placement
            if placement.strides == arrays.strides and placement.overlaps == arrays.overlaps:
                return placement
        placement = Placement(arrays, self.place(arrays))
        placement.listing(WIDEST_WORD, self.timelines.count)
        if len(self.placements) == KEPT_PLACEMENTS:
            del self.placements[0]
        self.placements.append(placement)
        return placement

    cdef wait_for_dispatched(self):
        if self.dispatchers:
            self.context.wait_for_dispatched()

    cdef bind(self, tuple given):
        """Take other arrays for a step, or the plan's own. If they do not fit, nothing changes."""
        try:
            if given:
                self.arrays.bind(Reading(flattened(given)))
                self.placement = self.placement_for(self.arrays.now)
            elif self.arrays.are_named:
                raise self.arrays.unnamed_error()
            else:
                self.placement = self.own_placement  # which a compiled caller may have changed
            self.arrays.check(True, True)
        except BaseException:
            self.unbind()
            raise

    cdef unbind(self):
        self.arrays.unbind()
        self.placement = self.own_placement

    cdef bint pause(self) except -1:
        """End its use by one plan, so that it keeps no array. False if it can serve no other."""
        if self.failure is not None or self.is_active or self.was_captured or is_forked_child():
            return False
        for counter in self.counters:
            mark_paused(<uint32_t *><uintptr_t>counter, self.step)
        self.arrays.let_go()
        return True

    cdef bint can_resume(self, Reading arrays) except -1:
        """Do all that may fail before it serves a plan of some arrays, which are like its last."""
        for transport in self.channel.transports:
            if transport.is_closed:
                return False
        try:
            self.arrays.check_writable(arrays)
            self.placement = self.own_placement = self.placement_for(arrays)
        except Exception:  # which all ranks raise when they make a new plan
            return False
        return True

    cdef resume(self, Reading arrays):
        self.step.use += 1
        self.arrays.adopt(arrays)

    cdef int start(self, void *const *arrays, void *stream, bint blocking) noexcept nogil:
        """Start a step, or go on with a start that an error has cut short.

        A caller that is `blocking` tests until the step ends, or else calls `leave`. Its step goes
        as far as it can at once. The answer is FINISHED, or NOT_YET for such a step, or below 0.
        """
        cdef int answer = FINISHED
        if not claim(&self.is_busy):
            return BUSY
        self.step.stream = stream
        self.stream = stream if self.timelines.count == 1 else CURRENT_STREAM
        if self.failure is not None:
            answer = FAILED
        elif not self.is_active:
            answer = self.begin(arrays)
        elif self.done >= self.listing.starts:
            answer = self.refuse_second_start()
        if answer != FAILED:
            self.step.blocking = blocking
            self.step.waits = blocking
            answer = self.run_until(self.listing.count if blocking else self.listing.starts)
            self.is_active = not (blocking and answer == FINISHED)
        return self.end_call(answer)

    cdef int test(self, bint waits) noexcept nogil:
        """Go on with the step, if there is one. A caller that `waits` tests until it has ended."""
        cdef int answer = FINISHED
        if not claim(&self.is_busy):
            return NOT_YET
        if self.is_active and self.failure is None:
            self.step.waits = waits
            answer = self.run_until(self.listing.count)
            self.is_active = answer != FINISHED
        if answer == NOT_YET and not waits:
            probe()  # as a wait does between its polls
        return self.end_call(answer)

    cdef void leave(self) noexcept nogil:
        """End a `blocking` call. Whatever is left of its step, no peer then needs another call."""
        cdef int64_t polls = 0
        if not self.step.blocking:
            return
        while not claim(&self.is_busy):  # another thread has freed the plan, and is testing it
            spin(&polls)
        self.stop_blocking()
        self.end_call(FINISHED)

    cdef void stop_blocking(self) noexcept nogil:
        cdef PyObject *instruction
        if self.step.blocking and self.is_active:
            for instruction in self.listing.items[:self.listing.count]:
                if (<Instruction>instruction).leave(self.step) == FAILED:
                    self.note_error(True)
        self.step.blocking = False

    cdef bint cancel(self, error) except -1:
        """Fail for good. False if another call is running it, which then ends the step."""
        self.failure = error
        self.channel.cancel()
        if not claim(&self.is_busy):
            return False
        self.step.blocking = False
        self.end_call(FINISHED)
        return True

    cdef take_error(self, int answer):
        """The exception for an answer below 0."""
        if answer == BUSY:
            return PlanError("the plan is active; call Wait before the next Start")
        error, self.step.error = self.step.error, None
        return error

    cdef int begin(self, void *const *arrays) noexcept nogil:
        """Take the arrays, and choose the instructions and the slot of a new step."""
        cdef int64_t shifted = self.arrays.shift_to(arrays, self.placement.origins) | WIDEST_WORD
        cdef bint captured = False
        cdef PyObject *timeline
        if shifted & -shifted != self.listing.alignment or self.listed is not self.placement:
            if self.choose_listing(shifted & -shifted) == FAILED:
                return FAILED
        for timeline in self.timelines.items[:self.timelines.count]:
            if self.use(timeline) == FAILED:
                return FAILED
            captured |= (<Timeline>timeline).capturing
        if self.is_open and self.prepare_device(captured) == FAILED:
            return FAILED
        self.step.number += not captured
        self.step.slot = CAPTURED_SLOT if captured else self.step.number % 2
        self.step.captured = captured
        self.was_captured |= captured
        self.done = 0
        self.is_active = True
        return FINISHED

    cdef int run_until(self, Py_ssize_t stop) noexcept nogil:
        cdef PyObject *instruction
        cdef int answer
        while self.done < stop:
            instruction = self.listing.items[self.done]
            if (<Instruction>instruction).timeline is not None:
                if self.use(<PyObject *>(<Instruction>instruction).timeline) == FAILED:
                    return FAILED
                if (<Timeline>self.timeline).capturing != self.step.captured:
                    return self.refuse_half_capture()
            answer = (<Instruction>instruction).run(self.step)
            if answer == FAILED:
                self.note_error(False)
            if answer != FINISHED:
                return answer
            self.done += 1
        return FINISHED

    cdef int end_call(self, int answer) noexcept nogil:
        if self.is_open and self.close() == FAILED:
            answer = FAILED
        self.timeline = NULL
        if self.failure is not None:
            self.stop_blocking()  # for the sake of the other peers
            answer = self.give_up()
        if not self.is_active:
            self.step.blocking = False
        release(&self.is_busy, False)
        return answer

    cdef int use(self, PyObject *timeline) noexcept nogil:
        """Have one timeline open, whose device is then the current one."""
        if timeline == self.timeline:
            return FINISHED
        if self.is_open and self.close() == FAILED:
            return FAILED
        if self.stream == CURRENT_STREAM or not (<Timeline>timeline).resume(<uintptr_t>self.stream):
            if self.open(timeline) == FAILED:
                return FAILED
        self.timeline = timeline
        return FINISHED

    cdef int open(self, PyObject *timeline) noexcept with gil:
        stream = None if self.stream == CURRENT_STREAM else <uintptr_t>self.stream
        try:
            (<Timeline>timeline).open(stream)
        except BaseException as error:
            return self.step.fail(error)
        self.is_open = True
        return FINISHED

    cdef int close(self) noexcept with gil:
        timeline = <Timeline>self.timeline
        self.timeline = NULL
        self.is_open = False
        try:
            timeline.close()
        except BaseException as error:
            return self.step.fail(error)
        return FINISHED

    cdef int choose_listing(self, int64_t alignment) noexcept with gil:
        try:
            self.listing = self.placement.listing(alignment, self.timelines.count)
        except BaseException as error:
            return self.step.fail(error)
        self.listed = self.placement
        return FINISHED

    cdef int prepare_device(self, bint captured) noexcept with gil:
        try:
            if not captured:
                progress(False)  # idle memory cannot be given back once the stream awaits a peer
            elif refusal := self.channel.capture_refusal():
                raise BufferError(f"a graph cannot capture this plan, since {refusal}")
        except BaseException as error:
            return self.step.fail(error)
        return FINISHED

    cdef int refuse_second_start(self) noexcept with gil:
        return self.step.fail(self.take_error(BUSY))

    cdef int refuse_half_capture(self) noexcept with gil:
        error = BufferError("a graph must capture both the Start and the Wait of a plan")
        return self.step.fail(error)

    cdef void note_error(self, bint is_final) noexcept with gil:
        """An instruction has failed. Unless that was an error of MPI or a peer, it can go on."""
        error = self.step.error
        if is_final:
            self.failure = self.failure or PlanError(f"a step could not be left: {error!r}")
            self.channel.cancel()
        elif isinstance(error, MPI.Exception):
            self.failure = self.failure or error

    cdef int give_up(self) noexcept with gil:
        if self.is_active:
            self.is_active = False
            arrays = self.arrays.in_use()
            for instruction in self.listing.kept:
                (<Instruction>instruction).abandon(arrays)
        return self.step.fail(self.failure)
