"""A message as one buffer argument of an MPI call."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

from convertor.memcpy cimport selection
from convertor.memory.pool cimport scratch
from convertor.packing.packer cimport new_packer

from .wire cimport unit_of

from convertor.memory import in_flight

from .wire import MOST_ELEMENTS, as_one

cdef object DONE = in_flight.DONE
cdef int64_t most_elements = MOST_ELEMENTS


@cython.final
cdef class Options:
    """The `gpu_aware` and `order` settings of a wrapped communicator."""

    def __init__(self, gpu_aware, order):
        self.gpu_aware, self.order = gpu_aware, order


@cython.no_gc  # what mpi4py holds is hidden from the collector anyway
@cython.freelist(256)
cdef class Argument:
    """A packer, and the contiguous bytes that MPI gets: the message's own, or a staging buffer.

    mpi4py reads them through the buffer protocol, and so keeps this alive while MPI uses them.
    `pack` comes before that. Afterwards the caller says how many bytes have `arrived`, and `unpack`
    puts them in place: those of the `blocks`, if there are any.
    """

    cdef prepare(self, Region region, int use, op, stream):
        """Raise all that can be wrong with the message, before anything is posted."""
        self.packer, self.use = new_packer(region, use & RECEIVE, op), use
        self.nbytes, self.given_stream, self.unpacking = self.packer.nbytes, stream, DONE
        if stream is not None and region._first.device is not None:
            region._first.device.stream(stream)

    cdef place(self, bint gpu_aware, bint staged=False):
        """Choose the bytes and their type. They are `staged` anyway, unless MPI can use its own."""
        cdef Region region = self.packer.region
        self.unit = unit_of(region._element)
        self.datatype = self.unit.datatype
        if self.nbytes > most_elements and self.nbytes // self.unit.size > most_elements:
            self.count, self.datatype = 1, as_one(region._element, self.nbytes // self.unit.size)
            gpu_aware = False  # MPI is never given a derived type over device memory
        device = region._first.device
        cdef bint in_reach = device is None or (gpu_aware and device.api == "cuda")
        self.staged = staged or self.packer.accumulator is not None
        self.staged |= not (in_reach and region._program.contiguous)
        if self.nbytes == 0:
            self.buffer = scratch(None, 0)
        elif not self.staged:
            self.buffer = region._first
        else:
            self.buffer = scratch(device, self.nbytes) if in_reach else device.pinned(self.nbytes)
            if self.packer.allowed is not None:
                move = self.packer.move(self.buffer, 0, self.nbytes, self.use == SEND, None)
                selection.select(move, self.packer.allowed)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, <void *>self.buffer.address, self.nbytes, 0, flags)

    cdef tuple spec(self):
        """The message for mpi4py."""
        if self.count is None:
            return self, self.datatype
        return self, self.count, self.displacements, self.datatype

    cdef Move begin(self):
        """Begin a use of the bytes, and return the move that must fill them first, if any."""
        cdef Pointer first = self.packer.region._first
        if first.device is not None and self.nbytes:
            if not self.staged:
                first.device.synchronize(first, self.given_stream)
            elif self.use & RECEIVE:  # on the stream that is current now, not at the wait
                self.stream = first.device.stream(self.given_stream, first)
        if self.unpacking is not DONE:  # of a persistent request's last message
            self.unpacking.wait()
            self.unpacking = DONE
        if not (self.staged and self.use & SEND and self.nbytes):
            return None
        cdef Move move = self.packer.move(self.buffer, 0, self.nbytes, True, self.given_stream)
        move.blocking = True
        return move

    cdef pack(self):
        """Return when MPI may use the bytes: packed, and no longer touched by a device."""
        cdef Move move = self.begin()
        if move is not None:
            wait(self.packer.start(move))

    cdef unpack(self):
        """Put what has arrived in its place. After any exception, this can be called again."""
        if self.staged and self.arrived:
            if self.packer.accumulator is not None:
                self.accumulate()
            elif self.blocks is None:
                self.move(0, self.arrived, False)
            else:
                for start, stop in self.blocks:
                    self.move(start, stop, False)
        self.arrived = 0

    cdef deliver(self, int64_t nbytes):
        """`unpack` for a blocking call, which a signal handler's exception must not cut short."""
        self.arrived = min(nbytes, self.nbytes)
        try:
            self.unpack()
        except BaseException:
            self.unpack()
            raise

    cdef move(self, int64_t start, int64_t stop, bint packing):
        """Pack a part and wait for that, or start to unpack one."""
        cdef Pointer packed = self.buffer.shifted(start) if start else self.buffer
        stream = self.given_stream if packing else self.stream
        cdef Move move = self.packer.move(packed, start, stop - start, packing, stream)
        # A module holds the staging buffer while a device reads it, so nobody need wait.
        move.watched = move.blocking = packing
        started = self.packer.start(move)
        if packing:
            wait(started)
        else:
            self.unpacking = started

    cdef accumulate(self):
        """An accumulation must not be repeated, so one that is cut short is undone."""
        cdef Pointer before
        if self.before is None:
            before = scratch(self.packer.region._first.device, self.arrived)
            copy(self, before, True)
            self.before = before
        else:
            copy(self, self.before, False)  # the last attempt to was cut short too
        try:
            self.move(0, self.arrived, False)
        except BaseException:
            copy(self, self.before, False)
            self.before = None
            raise
        self.before = None


cdef copy(Argument argument, Pointer buffer, bint packing):
    cdef Move move = argument.packer.move(buffer, 0, argument.arrived, packing, argument.stream)
    move.watched = False
    selection.start(move, argument.packer.allowed)


cdef inline wait(completion):
    if completion is not DONE:
        completion.wait()


cdef Argument new_argument(Region region, int use, op, stream):
    cdef Argument argument = Argument.__new__(Argument)
    argument.prepare(region, use, op, stream)
    return argument


cpdef pack_all(list arguments):
    """`pack` for each, with one launch for all that can share it."""
    cdef Argument argument
    cdef Move move
    cdef list moves = []
    for argument in arguments:
        move = argument.begin()
        if move is not None and move.user.device is None:
            wait(argument.packer.start(move))
        elif move is not None:
            moves.append(move)
    if moves:
        for completion in selection.start_all(moves, argument.packer.allowed):
            wait(completion)


cpdef unpack_all(list arguments):
    """`unpack` for each, with one launch for all that can share it."""
    cdef Argument argument
    cdef Move move
    cdef list together = [], moves = []
    for argument in arguments:
        if (
            argument.packer.region._first.device is None
            or not (argument.staged and argument.arrived)
            or argument.packer.accumulator is not None
            or argument.blocks is not None
        ):
            argument.unpack()
            continue
        move = argument.packer.move(argument.buffer, 0, argument.arrived, False, argument.stream)
        move.watched = False
        together.append(argument)
        moves.append(move)
    if moves:
        for argument, started in zip(together, selection.start_all(moves, argument.packer.allowed)):
            argument.unpacking, argument.arrived = started, 0
