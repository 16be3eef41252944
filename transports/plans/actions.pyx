"""What a plan's step is made of. An exception may interrupt any action, which is then run again."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t

from convertor.memcpy cimport selection
from convertor.memcpy.module cimport Module, Move, new_move
from convertor.memory.pointer cimport Pointer
from convertor.messages.region cimport Region

from ..core.transfer cimport ACTIVE, INACTIVE, Transfer, new_transfer
from ..node.waiting cimport acquire, move_mpi, release

import numpy as np
from mpi4py import MPI

from convertor.memory.in_flight import Completion
from convertor.packing.accumulating import Accumulator

cdef object start_requests = MPI.Prequest.Startall

cpdef enum:
    STATE = 2  # in words from an end's counter

cpdef enum:  # the state of one end of a link
    CLOSED = 1  # it will start no later step
    BROKEN = 2  # it has given up a wait, so what it has sent may be wrong
    LEFT = 4  # it will not touch the link's memory again
    FREED = 8  # that memory is not to be kept for another plan

cdef enum:
    KEPT_COMBINATIONS = 8  # two slots of four sets of arrays


cdef class Step:
    """The step that a plan is in: its `number`, its `slot`, and whether it is being `captured`.

    It `waits` if its caller does, and does not just test. A stream has been told to raise counters
    up to `raised`, and to wait for them up to `awaited`.
    """


cdef class Action:
    """If it has a `timeline`, that is open while it runs."""

    cdef bint run(self, Step step) except -1:
        """Whether it is done. If not, it will be run again."""
        raise NotImplementedError


@cython.final
cdef class Call(Action):
    """A call that can be repeated. One that `prepares` returns a compiled call, to be made too."""

    cdef object call
    cdef bint prepares

    def __init__(self, call, timeline=None, bint prepares=False):
        self.call, self.timeline, self.prepares = call, timeline, prepares

    cdef bint run(self, Step step) except -1:
        result = self.call()
        if self.prepares:
            result()
        return True


cdef class Moving(Action):
    """Work on parts of messages, in one memory. If it is `watched`, a `Finish` waits for it."""

    cdef list completions
    cdef object stream
    cdef readonly bint watched

    def __init__(self, stream, bint is_timeline, bint watched):
        self.stream, self.watched, self.completions = stream, watched, []
        self.timeline = stream if is_timeline else None


@cython.final
cdef class Slotted:
    """A pointer into the slot of the present step."""

    cdef Pointer pointer
    cdef int64_t first, stride

    def __init__(self, Pointer buffer, int64_t offset, int64_t stride):
        self.pointer, self.stride = buffer.shifted(offset), stride
        self.first = self.pointer.address

    cdef inline void turn(self, Step step) noexcept:
        self.pointer.address = self.first + step.slot * self.stride


@cython.final
cdef class Moves(Moving):
    """Packs or unpacks that may run in any order, so that a device makes one launch of them.

    Each is given as a region, a `Slotted`, and its first byte and length among the packed ones.
    """

    cdef list places, groups

    def __init__(self, parts, bint packing, stream, bint is_timeline, bint watched):
        super().__init__(stream, is_timeline, watched)
        cdef Region region
        cdef Slotted place
        cdef Move move
        cdef dict groups = {}
        cdef list allowed = selection.allowed_modules(None)
        self.places = []
        for region, place, start, nbytes in parts:
            move = new_move(
                region._program, region._first, place.pointer, start, nbytes, packing, stream
            )
            move.watched = watched
            groups.setdefault(selection.select(move, allowed), []).append(move)
            if place.stride:
                self.places.append(place)
        self.groups = list(groups.items())

    cdef bint run(self, Step step) except -1:
        cdef Module module
        cdef list moves
        for place in self.places:
            (<Slotted>place).turn(step)
        for module, moves in self.groups:
            if self.watched:
                self.completions += set(module.start_all(moves))
            elif self.timeline is not None:
                module.start_all(moves)
            else:
                for move in moves:
                    module.start(<Move>move)
        return True


@cython.final
cdef class Combine(Moving):
    """Unpacks with an operation, in order. Each is given as a region and a `Slotted`.

    They are prepared as calls that are compiled or can be repeated, so that none is applied twice.
    """

    cdef list parts, calls
    cdef object operation
    cdef dict prepared
    cdef Py_ssize_t done

    def __init__(self, parts, operation, stream, bint is_timeline, bint watched):
        super().__init__(stream, is_timeline, watched)
        self.parts, self.operation, self.prepared = parts, operation, {}

    cdef bint run(self, Step step) except -1:
        if self.calls is None:
            self.calls, self.done = self.calls_for(step), 0
        with np.errstate(all="ignore"):  # as in MPI, and on a device
            while self.done < len(self.calls):
                result = self.calls[self.done]()
                self.done += 1
                if self.watched and isinstance(result, Completion):
                    self.completions.append(result)
        self.calls = None
        return True

    cdef list calls_for(self, Step step):
        cdef Region region
        cdef Slotted place
        key = step.slot, *[region._first.address for region, _ in self.parts]
        cdef list calls = self.prepared.get(key)
        if calls is None:
            calls = []
            for region, place in self.parts:
                place.turn(step)
                calls += Accumulator(region, self.operation).calls(place.pointer + 0, self.stream)
            if len(self.prepared) == KEPT_COMBINATIONS:
                self.prepared.clear()
            if region._first.owner is None:  # or they would keep the program's arrays
                self.prepared[key] = calls
        return calls


@cython.final
cdef class Finish(Action):
    """Waits until a device has done with the buffers of some earlier actions."""

    cdef list actions

    def __init__(self, list actions):
        self.actions = actions

    cdef bint run(self, Step step) except -1:
        cdef Moving action
        for action in self.actions:
            while action.completions:
                action.completions[-1].wait()
                action.completions.pop()
        return True


@cython.final
cdef class Raise(Action):
    """Raises counters to the step's number."""

    cdef list addresses

    def __init__(self, list addresses):
        self.addresses = addresses

    cdef bint run(self, Step step) except -1:
        for address in self.addresses:
            release(<uint32_t *><uintptr_t>address, step.number)
        return True


class PlanError(MPI.Exception):
    """A plan cannot go on, for a reason that MPI has no words for."""

    def __init__(self, text):
        super().__init__(MPI.ERR_REQUEST)
        self.text = text

    def __str__(self):
        return self.text

    Get_error_string = __str__


@cython.final
cdef class Await(Action):
    """Polls counters until they reach the step's number.

    Each is given as its address, which its end's `STATE` follows, and the rank that raises it. If
    they are awaited `by_stream`, only a test needs them, since that must not hold the stream.
    """

    cdef list flags
    cdef bint by_stream

    def __init__(self, list flags, bint by_stream):
        self.flags, self.by_stream = flags, by_stream

    cdef bint run(self, Step step) except -1:
        cdef uint32_t *counter
        cdef uint32_t state
        if step.captured:
            return True
        for address, rank in self.flags:
            counter = <uint32_t *><uintptr_t>address
            state = acquire(counter + <int>STATE)
            if <int>(acquire(counter) - step.number) >= 0:
                if not (state & BROKEN and self.by_stream):
                    continue
            if state:
                raise PlanError(f"rank {rank} has freed or cancelled the plan, or ended, too early")
            if not step.waits:
                move_mpi()  # as a wait does between its polls
                return False
            if not self.by_stream:
                return False
        if self.by_stream:
            step.awaited = step.number
        return True


@cython.final
cdef class Signal(Action):
    """Writes and waits on a stream: some for a step that runs now, others for a captured one."""

    cdef list now, captured
    cdef bint raises

    def __init__(self, timeline, list now, list captured, bint raises=False):
        self.timeline, self.now, self.captured, self.raises = timeline, now, captured, raises

    cdef bint run(self, Step step) except -1:
        for call in self.captured if step.captured else self.now:
            call(step.number)
        if self.raises:
            step.raised = step.number
        return True


@cython.final
cdef class Requests:
    """Persistent requests of mpi4py's, which keep their buffers until MPI has done, if dropped."""

    cdef list theirs, transfers

    def __init__(self, list requests):
        cdef Transfer transfer
        self.theirs, self.transfers = requests, []
        for request in requests:
            transfer = new_transfer(Transfer, request, None, None, False)
            transfer.state, transfer.persistent = INACTIVE, True
            self.transfers.append(transfer)

    def are_under_way(self):
        return not all([(<Transfer>each).is_complete(False) for each in self.transfers])

    def cancel(self):
        for transfer in self.transfers:
            if (<Transfer>transfer).state == ACTIVE:
                transfer.Cancel()


@cython.final
cdef class Post(Action):
    cdef Requests requests

    def __init__(self, Requests requests):
        self.requests = requests

    cdef bint run(self, Step step) except -1:
        start_requests(self.requests.theirs)
        for transfer in self.requests.transfers:
            (<Transfer>transfer).state = ACTIVE
        return True


@cython.final
cdef class Arrival(Action):
    cdef Requests requests

    def __init__(self, Requests requests):
        self.requests = requests

    cdef bint run(self, Step step) except -1:
        cdef Transfer transfer
        for transfer in self.requests.transfers:
            if not transfer.poll(False):
                return False
            transfer.end()
        return True
