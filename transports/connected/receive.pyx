"""A receive on a connected communicator, which MPI may give a message or its descriptor.

It is posted as `wrap` posts it, so a message that comes whole needs nothing more of its rank.
"""

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer, pointer_to
from convertor.packing.packer cimport copy_bytes

from ..core.argument cimport RECEIVE, Options, argument_of
from ..core.forms cimport ordinary, placed
from ..core.handles cimport bytes_in, new_status, wait
from ..core.routines cimport IRECV
from ..core.transfer cimport ACTIVE, ARRIVED, INACTIVE, clear_failed, copy_status
from ..core.truncation cimport fitting, shielded
from ..node.pending cimport progress
from ..node.waiting cimport relax
from . cimport routes
from .payload cimport DESCRIPTOR_BYTES, Fields, read_descriptor

import numpy as np
from mpi4py import MPI

from ..core.request import Prequest, Request

cdef object BYTE = MPI.BYTE, PROC_NULL = MPI.PROC_NULL, MpiRequest = MPI.Request
cdef int TRUNCATE = MPI.ERR_TRUNCATE
cdef tuple NO_ARGUMENTS = ()


cdef Argument incoming(comm, message, source, op, stream):
    """The argument of a receive, whose buffer has room for a descriptor; or None."""
    if source == PROC_NULL:
        return None
    cdef Options options = comm._options
    cdef Argument argument = argument_of(ordinary(message), options.order, RECEIVE, op, stream)
    argument.as_bytes = True  # MPICH aborts if a message ends within an element
    device = argument.packer.region._first.device
    if argument.nbytes >= DESCRIPTOR_BYTES or (device is not None and device.api == "rocm"):
        return placed(options, argument, comm, source)
    argument.place(options, False, True)  # no pooled buffer is that small
    argument.count = DESCRIPTOR_BYTES
    return argument


cdef class Receive(Transfer):
    """Once it `is_matched` with a descriptor, it stays active until the `arrival` is complete.

    Then it may report a `fault`. That of an `Isendrecv` first waits for the send, and then takes up
    the state `following` that.
    """

    cdef start(self):
        self.post()

    cdef post(self, bint blocks=False):
        """The argument has been begun. For a call that `blocks`, this may wait for the message."""
        cdef Channel channel = self.channel
        cdef Matched matched
        self.is_matched, self.arrival = False, None
        cdef int64_t room = -1, spins = 0
        message = None
        if self.recv is not None:
            message = shielded(self.recv.spec(), self.recv, &room if blocks else NULL)
        if self.recv is not None and not self.is_expected:
            self.is_expected = self.recv.nbytes >= channel.peers.smallest
            channel.peers.expect(self.is_expected)
        while True:
            with channel.lock:
                matched = channel.take(self.source, self.tag)
                if matched is None and room < 0:
                    self._mpi = IRECV.post(MpiRequest, channel.comm, message, self.source, self.tag)
                    self.state = ACTIVE
                    return
                if matched is None:
                    matched = channel.match(self.source, self.tag, self.status)
            if matched is not None:
                return self.adopt(matched)
            relax(&spins)

    cdef adopt(self, Matched matched):
        self.state = ACTIVE
        if matched.data is None:
            message = None if self.recv is None else self.recv.spec()
            self._mpi = matched.message.Irecv(fitting(message, bytes_in(matched.status)))
            return
        descriptor = pointer_to(np.frombuffer(matched.data, np.uint8))
        copy_bytes(self.recv.buffer, descriptor, DESCRIPTOR_BYTES, None)
        copy_status(matched.status, self.status)
        self.status.Set_elements(BYTE, DESCRIPTOR_BYTES)
        self.is_matched = True

    cdef after(self, request):
        self.following = self._mpi, self.status, self.is_matched
        self._mpi, self.status, self.is_matched = request, new_status(), False

    cdef arrive(self):
        if self.following is not None:
            (self._mpi, self.status, self.is_matched), self.following = self.following, None
        elif self.recv is None or (self.cancelled and self.status.Is_cancelled()):
            self.state = ARRIVED
        else:
            self.is_matched = True

    cdef bint is_complete(self, bint waits) except -1:
        cdef int64_t spins = 0
        while self.state == ACTIVE and self.error is None and not self.is_matched:
            if not Transfer.is_complete(self, waits):
                return False
        if self.state != ACTIVE or self.error is not None:
            return True
        try:
            if self.arrival is None:
                self.look()
            while self.arrival is not None:
                if self.advance():
                    self.arrival = None
                elif self.is_orphan:  # nobody will ask again before they expect its bytes
                    relax(&spins)
                else:
                    return False
            if self.fault:
                raise MPI.Exception(self.fault)
            self.state = ARRIVED
        except MPI.Exception as error:
            self.error, self.recv.arrived = error, 0
        return True

    cdef bint advance(self) except -1:
        try:
            return self.arrival.advance(None if self.fault else self.recv)
        except BufferError:
            if not self.is_orphan:
                raise
            self.fault = MPI.ERR_BUFFER  # nobody could mend it
            return False

    cdef look(self):
        """See what MPI has delivered."""
        cdef Argument argument = self.recv
        cdef Pointer buffer = argument.buffer
        cdef Fields fields
        cdef int64_t nbytes = bytes_in(self.status)
        cdef int64_t room = min(argument.nbytes, argument.packer.nbytes)
        if nbytes == DESCRIPTOR_BYTES:
            if buffer.device is not None:
                buffer = pointer_to(np.empty(nbytes, np.uint8))
                copy_bytes(buffer, argument.buffer, nbytes, argument.stream)
            if read_descriptor(<char *>buffer.address, self.channel.peers.key, &fields):
                self.fault = TRUNCATE * (fields.nbytes > room)
                self.arrival = routes.arrival(
                    &fields, self.channel.peers, None if self.fault else argument
                )
                return self.status.Set_elements(BYTE, min(fields.nbytes, room))
        self.fault, argument.arrived = TRUNCATE * (nbytes > room), nbytes

    cdef block(self, status):
        """Complete it as a blocking call does: a signal handler's exception must lose nothing."""
        cdef Argument argument = self.recv
        cdef int64_t spins = 0
        if not self.is_matched:
            try:
                wait(self._mpi, self.status)
            except MPI.Exception:
                clear_failed(self._mpi)
                self.end()
                raise
            self.arrive()
        try:
            while not self.poll(True):
                relax(&spins)
        except BaseException:
            self.is_orphan = True
            self.poll(True)
            raise
        finally:
            if self.state == ARRIVED:
                self.end()
                if argument is not None:
                    argument.deliver(argument.arrived)
                if status is not None:
                    copy_status(self.status, status)
        progress(True)

    def Cancel(self):
        """Ask MPI to cancel it, unless it has been matched. It must still be completed."""
        request, _, is_matched = self.following or (self._mpi, None, self.is_matched)
        if self.state == INACTIVE or (self.state == ACTIVE and request and not is_matched):
            request.Cancel()
            self.cancelled = True

    cancel = Cancel

    cdef Transfer detach(self):
        cdef Receive other = Receive.__new__(Receive)
        other.channel, other.recv, other.following = self.channel, self.recv, self.following
        other._mpi, other.status, other.state = self._mpi, self.status, self.state
        other.arrival, other.is_matched, other.fault = self.arrival, self.is_matched, self.fault
        other.error, other.cancelled, other.is_orphan = self.error, self.cancelled, True
        return other

    cdef bint delivers(self) noexcept:
        return self.recv is not None

    cdef end(self):
        Transfer.end(self)
        if self.is_expected:
            self.is_expected = False
            self.channel.peers.expect(-1)
        if not self.persistent:
            self.channel = self.arrival = None


class Immediate(Receive, Request):
    __slots__ = ()


class Persistent(Receive, Prequest):
    __slots__ = ()


cdef object IMMEDIATE = Immediate


cdef Receive new_receive(Channel channel, Argument argument, source, tag, bint persistent=False):
    """One that is not yet posted."""
    kind = Persistent if persistent else IMMEDIATE
    cdef Receive receive = (<PyTypeObject *>Receive).tp_new(kind, <PyObject *>NO_ARGUMENTS, NULL)
    receive.channel, receive.recv, receive.source, receive.tag = channel, argument, source, tag
    receive.status, receive.persistent, receive.starts_itself = new_status(), persistent, True
    return receive
