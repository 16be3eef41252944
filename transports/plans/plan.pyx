"""A plan's step: a list of actions, of which `Start` runs the first ones and `Wait` the rest."""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF

from ..core.transfer cimport ACTIVE, ARRIVED, INACTIVE, Transfer
from ..node.pending cimport progress, sweep
from .actions cimport Action, Step
from .arrays cimport Arrays

from mpi4py import MPI

from .actions import PlanError

cdef enum:
    CAPTURED_SLOT = 2


@cython.final
cdef class Schedule:
    """The actions, and how many of them are `done` in this step.

    If it cannot be captured in a graph, it has a `refusal` that says why. After a `failure`, it
    cannot go on.
    """

    cdef list actions, timelines, opened, transports
    cdef Py_ssize_t starts, done
    cdef Step step
    cdef Arrays arrays
    cdef object refusal, failure
    cdef bint is_held

    def __init__(
        self, list start, list wait, Step step, Arrays arrays, timelines, transports, refusal
    ):
        self.actions, self.starts, self.step, self.arrays = start + wait, len(start), step, arrays
        self.timelines, self.transports, self.refusal = timelines, transports, refusal
        self.opened = []

    cdef void hold(self, bint is_held) noexcept:
        """Hide it from the collector during a step, which goes on if the plan is dropped.

        In a cycle with the plan, its requests and links would be finalised along with that.
        """
        if is_held != self.is_held:
            self.is_held = is_held
            if is_held:
                Py_INCREF(self)
            else:
                Py_DECREF(self)

    cdef begin(self):
        """Choose the slot of a new step. It leaves the timelines open."""
        cdef bint captured = False
        self.arrays.check(True)
        for timeline in self.timelines:
            timeline.open()
            self.opened.append(timeline)
            captured |= <bint>timeline.capturing
        if captured and self.refusal:
            raise BufferError(f"a graph cannot capture this plan, since {self.refusal}")
        self.step.number += not captured
        self.step.slot = CAPTURED_SLOT if captured else self.step.number % 2
        self.step.captured, self.done = captured, 0

    cdef bint run(self, Py_ssize_t stop) except -1:
        """Whether the actions before `stop` are done."""
        cdef Action action
        try:
            while self.done < stop:
                action = <Action>self.actions[self.done]
                if action.timeline is not None and action.timeline not in self.opened:
                    self.open(action.timeline)
                if not action.run(self.step):
                    return False
                self.done += 1
            return True
        finally:
            self.close()

    cdef open(self, timeline):
        timeline.open()
        self.opened.append(timeline)
        if timeline.capturing != self.step.captured:
            raise BufferError("a graph must capture both the Start and the Wait of a plan")

    cdef inline close(self):
        while self.opened:
            self.opened.pop().close()


cdef class Exchange(Transfer):
    """The state behind a `Plan`."""

    cdef Schedule schedule
    cdef readonly object _origin

    def _prepare(self, Schedule schedule, origin):
        self.schedule, self._origin = schedule, origin
        self.persistent, self.starts_itself, self.status = True, True, MPI.Status()

    def Start(self, *arrays):
        """Start a step, on the plan's own arrays or on as many others."""
        self.start_on(arrays)

    def __call__(self, *arrays):
        """`Start`, and then `Wait`."""
        self.start_on(arrays)
        self.complete(None, True, False)

    def Cancel(self):
        """Give the plan up for good. Nothing waits for its peers any more, not even a stream."""
        if self.schedule is not None:
            for transport in self.schedule.transports:
                transport.cancel()
            self.schedule.failure = PlanError("the plan has been cancelled")
            self.end()

    def Free(self):
        """Give back all that it holds. A step that has begun completes during later calls."""
        for transport in () if self.schedule is None else self.schedule.transports:
            transport.free()
        transport = None
        Transfer.Free(self)
        sweep()

    cdef start(self):
        self.start_on(())

    cdef start_on(self, tuple arrays):
        cdef Schedule schedule = self.schedule
        if schedule is None:
            raise PlanError("the plan has been freed")
        if schedule.failure is not None:
            raise schedule.failure
        if self.state == INACTIVE:
            if arrays:
                schedule.arrays.bind(arrays)
            try:
                schedule.begin()
            except BaseException:
                schedule.close()
                schedule.arrays.unbind()
                raise
            self.state, self.is_captured = ACTIVE, schedule.step.captured
            schedule.hold(True)
        elif schedule.done >= schedule.starts:  # or else an exception has cut the last one short
            raise PlanError("the plan is active; call Wait before the next Start")
        try:
            schedule.run(schedule.starts)
        except PlanError as error:
            schedule.failure = error
            self.end()
            raise
        # Idle device memory cannot be given back after `Wait`, while the stream awaits a peer.
        if schedule.timelines and not self.is_captured:
            progress(False)

    cdef bint is_complete(self, bint waits) except -1:
        cdef Schedule schedule = self.schedule
        if self.state == ACTIVE and self.error is None:
            schedule.step.waits = waits
            try:
                schedule.arrays.check(False)
                if not schedule.run(len(schedule.actions)):
                    return False
                schedule.arrays.check(True)  # autograd may have saved a tensor since `Start`
            except MPI.Exception as error:
                self.error = schedule.failure = error
            except BufferError as error:
                if self.persistent:
                    raise
                self.error = PlanError(str(error))  # nobody could mend it
            else:
                self.state = ARRIVED
        return True

    cdef end(self):
        Transfer.end(self)
        if self.schedule is not None:
            self.schedule.arrays.unbind()
            self.schedule.hold(False)
        if not self.persistent:
            self.schedule = self._origin = None

    cdef Transfer detach(self):
        cdef Exchange other = Exchange.__new__(Exchange)
        other.schedule, other._origin, self.schedule = self.schedule, self._origin, None
        other.state, other.error = self.state, self.error
        return other

    cdef bint delivers(self) noexcept:
        return True
