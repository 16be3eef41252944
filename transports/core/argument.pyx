"""A message as one buffer argument of an MPI call."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint64_t

from convertor.memory.marks cimport fill, written
from convertor.memory.pool cimport scratch
from convertor.messages.parsing cimport Span, as_part, as_region
from convertor.packing.packer cimport new_packer

from .wire cimport unit_of

import secrets

from convertor.awareness import is_gpu_aware
from convertor.memory import in_flight

from .wire import MOST_ELEMENTS, as_one

cdef object DONE = in_flight.DONE
cdef int64_t most_elements = MOST_ELEMENTS
# Data ends in the mark of eight bytes once in 2**64 times. Four bytes are enough only for floats,
# where the mark is a signalling NaN, which no arithmetic gives.
cdef uint64_t WIDE_MARK = secrets.randbits(64)
cdef uint64_t FLOAT_MARK = (0x7F80_0001 | secrets.randbits(22)) * 0x1_0000_0001


@cython.final
cdef class Options:
    """The `gpu_aware` and `order` settings of a wrapped communicator."""

    def __init__(self, gpu_aware, order):
        self.gpu_aware, self.order = gpu_aware, order

    cpdef bint reads(self, device) except -1:
        """Whether MPI can read a device's memory. Some libraries abort if asked without need."""
        if self.gpu_aware is None:
            return is_gpu_aware(device.memory)
        return self.gpu_aware and device.flat


@cython.no_gc  # what mpi4py holds is hidden from the collector anyway
@cython.freelist(256)
cdef class Argument:
    """A packer, and the contiguous bytes that MPI gets: the message's own, or a staging buffer.

    mpi4py reads them through the buffer protocol, and so keeps this alive while MPI uses them.
    `pack` comes before that. Afterwards the caller says how many bytes have `arrived`, and `unpack`
    puts them in place: those of the `blocks`, if there are any. They are `nbytes` of the message,
    after the first `skip`.

    Where MPI may write only `PARTLY`, stale bytes must not reach the message. So the staging buffer
    is first filled with a mark, and the marks that are left at the end of a block are not unpacked.
    Elements too narrow to tell from a mark are packed first instead, which takes longer.
    """

    cdef prepare(self, Region region, int use, op, stream):
        """Raise all that can be wrong with the message, before anything is posted."""
        cdef bint writes = use & RECEIVE and region._program.size > 0
        self.packer, self.use = new_packer(region, writes, op), use
        self.nbytes, self.given_stream, self.unpacking = self.packer.nbytes, stream, DONE
        if stream is not None and region._first.device is not None:
            region._first.device.stream(stream)

    cdef narrow(self, int64_t start, int64_t nbytes):
        self.skip, self.nbytes = self.skip + start, nbytes

    @property
    def region(self):
        return self.packer.region

    @property
    def needs_staging(self):
        """Whether it is anything but contiguous host memory."""
        return not self.packer.region._program.contiguous or self.region._first.device is not None

    cdef clip(self, int64_t nbytes):
        """Keep only its first bytes, which may end within an element."""
        self.narrow(0, nbytes)
        self.as_bytes = nbytes % unit_of(self.packer.region._element).size

    cdef Argument fragment(self, int64_t start, int64_t nbytes):
        """An argument for up to `nbytes` from `start` on, in host memory."""
        cdef Argument part = new_argument(self.packer.region, self.use, None, self.given_stream)
        part.narrow(self.skip + start, min(nbytes, self.nbytes - start))
        part.as_bytes = self.as_bytes
        part.place(None, False)
        return part

    cdef place(self, Options options, bint direct, bint staged=False):
        """Choose the bytes and their type. They are `staged` anyway, unless MPI can use its own.

        Without `options`, MPI gets host memory. So it does for a GPU's, unless that may go `direct`.
        """
        cdef Region region = self.packer.region
        element = None if self.as_bytes else region._element
        self.unit = unit_of(element)
        if self.count is None:  # or else the blocks of a v or a w form have been described
            self.datatype = self.unit.datatype
            if self.nbytes > most_elements and self.nbytes // self.unit.size > most_elements:
                count = self.nbytes // self.unit.size
                self.count, self.datatype = 1, as_one(element, count)
                options = None  # MPI is never given a derived type over device memory
        device = region._first.device
        cdef bint in_reach = device is None or (
            options is not None and (direct or device.api == "rocm") and options.reads(device)
        )
        self.staged = staged or self.packer.accumulator is not None
        self.staged |= not (in_reach and region._program.contiguous)
        if self.nbytes == 0:
            self.buffer = scratch(None, 0)
        elif not self.staged:
            self.buffer = region._first.shifted(self.skip) if self.skip else region._first
        else:
            self.buffer = scratch(device, self.nbytes) if in_reach else device.pinned(self.nbytes)
            if self.use == RECEIVE | PARTLY:
                if self.buffer.device is None and self.unit.mark_width:
                    self.mark_width = self.unit.mark_width
                else:
                    self.use |= SEND
            if self.packer.allowed is not None:
                move = self.packer.move(self.buffer, 0, self.nbytes, self.use == SEND, None)
                self.packer.module_name(move)  # to refuse it now, if none of those serves it

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, <void *>self.buffer.address, self.nbytes, 0, flags)

    cpdef tuple spec(self):
        """The message for mpi4py."""
        if self.count is None:
            return self, self.datatype
        return self, self.count, self.displacements, self.datatype

    cdef Move begin(self):
        """Begin a use of the bytes, and return the move that must fill them first, if any."""
        cdef Pointer first = self.packer.region._first
        if first.owners is not None:
            first.check(self.use & RECEIVE)
            for owner in first.owners:
                owner.check_base()
        if first.device is not None and self.nbytes:
            if not self.staged:
                first.device.synchronize(first, self.given_stream)
            # An unpack goes on the stream that is current now, and not at the wait.
            if self.use & RECEIVE and first.device.api != "rocm":
                self.stream = first.device.kept_stream(self.given_stream, first)
        if self.unpacking is not DONE:  # of a persistent request's last message
            self.unpacking.wait()
            self.unpacking = DONE
        if self.mark_width:
            fill(<char *>self.buffer.address, self.nbytes, mark_of(self.mark_width))
        if not (self.staged and self.use & SEND and self.nbytes):
            return None
        cdef Move move = self.packer.move(
            self.buffer, self.skip, self.nbytes, True, self.given_stream
        )
        move.blocking = True
        return move

    cpdef pack(self):
        """Return when MPI may use the bytes: packed, and no longer touched by a device."""
        cdef Move move = self.begin()
        if move is not None:
            wait(self.packer.start(move))

    cdef unpack(self):
        """Put what has arrived in its place. After any exception, this can be called again."""
        if self.staged and self.arrived:
            if self.packer.accumulator is not None:
                self.accumulate()
            else:
                self.unpack_blocks()
        self.arrived = 0

    cdef unpack_blocks(self):
        """Unpack what has been written of each block, with one move for those that touch."""
        cdef int64_t i, start, stop, low = 0, high = 0, size = self.block_bytes or self.arrived
        if self.blocks is None and not self.mark_width:
            return self.move(0, self.arrived, False)
        for i in range(self.arrived // size if self.blocks is None else len(self.blocks)):
            if self.blocks is None:
                start, stop = i * size, (i + 1) * size
            else:
                start, stop = self.blocks[i]
            if self.mark_width:
                stop = written(
                    <char *>self.buffer.address, start, stop, mark_of(self.mark_width),
                    self.mark_width,
                )
            if start > high:
                if high > low:
                    self.move(low, high, False)
                low = start
            high = max(high, stop)
        if high > low:
            self.move(low, high, False)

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
        cdef Move move = self.packer.move(packed, self.skip + start, stop - start, packing, stream)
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
    argument.packer.start_without_op(move)


cdef inline uint64_t mark_of(int width) noexcept:
    return WIDE_MARK if width == 8 else FLOAT_MARK


cdef inline wait(completion):
    if completion is not DONE:
        completion.wait()


cdef Argument new_argument(Region region, int use, op, stream):
    cdef Argument argument = Argument.__new__(Argument)
    argument.prepare(region, use, op, stream)
    return argument


cpdef Argument argument_of(message, order, int use, op, stream):
    """The argument of any message, which is not yet placed."""
    cdef Span part
    cdef Region region = as_part(message, order, &part)
    if part.start and op is not None:  # an accumulation begins with a region's first element
        return new_argument(as_region(message, order), use, op, stream)
    cdef Argument argument = new_argument(region, use, op, stream)
    argument.narrow(part.start, part.nbytes)
    return argument


cpdef pack_all(list arguments):
    """`pack` for each, with one launch for all that can share it."""
    cdef Argument argument
    cdef Move move
    cdef list moves = []
    for argument in arguments:
        move = argument.begin()
        if move is not None and (move.user.device is None or argument.skip):
            wait(argument.packer.start(move))
        elif move is not None:
            moves.append(move)
    if moves:
        for completion in argument.packer.start_all(moves):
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
            or argument.mark_width
            or argument.skip
        ):
            argument.unpack()
            continue
        move = argument.packer.move(argument.buffer, 0, argument.arrived, False, argument.stream)
        move.watched = False
        together.append(argument)
        moves.append(move)
    if moves:
        for argument, started in zip(together, argument.packer.start_all(moves)):
            argument.unpacking, argument.arrived = started, 0


cdef deliver_all(list arguments):
    """`unpack_all` after a blocking call, which a signal handler's exception must not cut short."""
    try:
        unpack_all(arguments)
    except BaseException:
        unpack_all(arguments)
        raise
