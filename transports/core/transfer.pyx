"""An MPI request with work left to do when MPI has done its part; and those that nobody waits for.

A transfer is inactive, active, or arrived: complete in MPI, but not yet unpacked or reported. A
signal handler can raise only between two polls or in an unpack, and either leaves a state that the
next wait goes on from. A wait inside MPI would block Ctrl-C, so a wait is a test, repeated.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject, PyTypeObject

from ..node.pending cimport Work, add, add_call, linger, progress
from ..node.waiting cimport pause
from .argument cimport pack_all
from .handles cimport bytes_in, new_status, test

import warnings

from mpi4py import MPI

from ..node.pending import listed

cdef object MpiRequest = MPI.Request, MpiPrequest = MPI.Prequest, Status = MPI.Status


cdef class Transfer:
    """The state behind `transports.Request`: mpi4py's request, and its arguments.

    If it is `counted`, its status says how much has arrived. Otherwise all of `recv` has. One
    that `starts_itself` is more than a persistent request of MPI's.
    """

    def __cinit__(self):
        self._mpi = NO_REQUEST

    def __del__(self):
        if self.state != INACTIVE or self.persistent:
            self.abandon()

    def __bool__(self):
        return self.state != INACTIVE or self.persistent

    def __eq__(self, other):
        if isinstance(other, Transfer):
            return self is other or not (self or other)
        return not (self or other) if isinstance(other, MpiRequest) else NotImplemented

    def Wait(self, status=None):
        """Wait for it to complete, with its bytes in place."""
        return self.complete(status, True, False)

    def Test(self, status=None):
        """Complete it if that takes no waiting, and say whether it did."""
        return self.complete(status, False, False)

    def Get_status(self, status=None):
        """Whether it is complete, with its bytes in place. It stays active until a wait."""
        return self.complete(status, False, True)

    def Cancel(self):
        """Ask MPI to cancel it. It must still be completed."""
        if self.state != ARRIVED and self.error is None:
            self._mpi.Cancel()
            self.cancelled = True

    def Free(self):
        """Let it complete unwatched, during later calls."""
        if self.state == INACTIVE:
            self._mpi.free()
        self.abandon()

    cdef abandon(self):
        """Become a null request, and leave all calls of MPI to the pending work."""
        if self.state != INACTIVE:
            add(Abandoned(self.detach()))
        elif self._mpi:
            add_call(self._mpi.free)
        self._mpi, self.persistent = NO_REQUEST, False
        self.end()

    cdef Transfer detach(self):
        """Move the state to a request that completes in the background."""
        cdef Transfer other = new_transfer(Transfer, self._mpi, self.send, self.recv, self.counted)
        other.state, other.status, other.cancelled = self.state, self.status, self.cancelled
        other.persistent, other.error = self.persistent, self.error
        return other

    cdef bint delivers(self) noexcept:
        """Whether its bytes are in place only once it has been completed."""
        return self.recv is not None and self.recv.staged

    cdef start(self):
        """For one that `starts_itself`, once its arguments have been packed."""
        raise NotImplementedError

    @property
    def _is_active(self):
        return self.state != INACTIVE

    def _ready(self, numbers):
        """Pack some partitions of a partitioned send."""
        self.move_partitions(self.send, numbers, True)

    def _arrived(self, numbers):
        """Unpack some partitions of a partitioned receive, which the wait then leaves alone."""
        if self.recv is not None and self.recv.blocks is not None:
            self.move_partitions(self.recv, numbers, False)

    cdef move_partitions(self, Argument argument, numbers, bint packing):
        if argument is None or self.state != ACTIVE or not self.partitions:
            raise MPI.Exception(MPI.ERR_REQUEST)
        cdef int64_t size = argument.nbytes // self.partitions
        for number in numbers:
            if not 0 <= number < self.partitions:
                raise IndexError(f"there are {self.partitions} partitions, got number {number}")
            start = number * size
            if not argument.staged:
                argument.begin()
            elif packing:
                argument.move(start, start + size, True)
            elif argument.blocks[number][1] > start:
                argument.move(start, start + size, False)
                argument.blocks[number] = start, start

    cdef bint is_complete(self, bint waits) except -1:
        """Whether MPI has done its part, or has failed. A caller that `waits` will ask until so."""
        if self.state == ACTIVE and self.error is None:
            try:
                if not test(self._mpi, self.status):
                    return False
            except MPI.Exception as error:
                clear_failed(self._mpi)
                self.error = error
            else:
                self.arrive()
        return True

    cdef bint poll(self, bint waits) except -1:
        """`is_complete`, but a failure is raised, and ends it with nothing unpacked."""
        if not self.is_complete(waits):
            return False
        if self.error is not None:
            error = self.error
            self.end()
            raise error
        return True

    cdef arrive(self):
        self.state = ARRIVED
        if self.recv is None or (self.cancelled and self.status.Is_cancelled()):
            return
        self.recv.arrived = self.recv.nbytes
        if self.counted and self.recv.staged:
            self.recv.arrived = min(self.recv.nbytes, bytes_in(self.status))

    cdef end(self):
        self.state, self.cancelled, self.error = INACTIVE, False, None
        if not self.persistent:
            self.send = self.recv = None

    cdef bint complete(self, status, bint wait, bint keep) except -1:
        cdef int64_t spins = 0
        while not self.poll(wait):
            if not wait:
                return False
            pause(&spins)
        if self.state == ARRIVED and self.recv is not None:
            self.recv.unpack()
        if not self.is_captured:
            if wait:
                linger()
            progress(self.state == ARRIVED)
        if status is not None:
            copy_status(self.status if self.state == ARRIVED else Status(), status)
            PyErr_CheckSignals()  # or a handler that is due would raise once the status is gone
        if not keep:
            self.end()
        return True


cdef tuple NO_ARGUMENTS = ()
cdef object NO_REQUEST = MpiRequest()
cdef object start_theirs = MPI.Prequest.Startall


cdef Transfer new_transfer(kind, mpi, Argument send, Argument recv, bint counted):
    """An active transfer of a class."""
    cdef Transfer transfer = (<PyTypeObject *>Transfer).tp_new(kind, <PyObject *>NO_ARGUMENTS, NULL)
    transfer._mpi, transfer.send, transfer.recv, transfer.counted = mpi, send, recv, counted
    transfer.state, transfer.status = ACTIVE, new_status()
    return transfer


def start_all(requests):
    """Start the requests, ours and mpi4py's, in order. One launch packs all the sends."""
    cdef Transfer transfer
    len(requests)  # which refuses an iterator, as mpi4py does
    cdef list theirs = [], ours = [], arguments = []
    for request in requests:
        if not isinstance(request, Transfer):
            continue
        transfer = <Transfer>request
        # MPI may be reading the packed bytes, which a second start would overwrite.
        if transfer.state != INACTIVE or not transfer.persistent:
            raise MPI.Exception(MPI.ERR_REQUEST)
        if transfer.recv is not None:
            arguments.append(transfer.recv)
            if transfer.partitions:
                size, parts = transfer.recv.nbytes // transfer.partitions, transfer.partitions
                transfer.recv.blocks = [(i * size, i * size + size) for i in range(parts)]
        if transfer.send is not None and not transfer.partitions:  # those are packed when ready
            arguments.append(transfer.send)
    pack_all(arguments)
    for request in requests:
        if not isinstance(request, Transfer):
            theirs.append(request)
        elif (<Transfer>request).starts_itself:
            start_together(theirs, ours)
            (<Transfer>request).start()
        else:
            theirs.append((<Transfer>request)._mpi)
            ours.append(request)
    start_together(theirs, ours)


cdef start_together(list theirs, list ours):
    if theirs:
        start_theirs(theirs)
        for transfer in ours:
            (<Transfer>transfer).state = ACTIVE
        del theirs[:], ours[:]


cdef clear_failed(request):
    """Complete a request whose error MPI has reported, since MPICH may have left it active."""
    try:
        MpiRequest.Test(request)
    except MPI.Exception:
        pass


cdef copy_status(source, target):
    if not isinstance(target, Status):
        raise TypeError(f"status must be an MPI.Status, got {target!r}")
    target.tomemory()[:] = source.tomemory()


cdef abandon(request, messages):
    """Leave a request of mpi4py's to the pending work, with the messages that it does not hold."""
    cdef Transfer transfer = new_transfer(Transfer, request, None, None, False)
    transfer.persistent = isinstance(request, MpiPrequest)
    cdef Abandoned abandoned = Abandoned(transfer)
    abandoned.messages = messages
    add(abandoned)


def name_in_errors(kind):
    """Have mpi4py's refusal of such a request say which class to use. `__name__` stays."""
    (<PyTypeObject *>kind).tp_name = b"transports.Request"


@cython.final
cdef class Abandoned(Work):
    """A transfer that was freed or dropped while it was active."""

    cdef Transfer transfer
    cdef object messages

    def __init__(self, Transfer transfer):
        self.transfer, self.delivers = transfer, transfer.delivers()

    cpdef bint advance(self) except -1:
        cdef Transfer transfer = self.transfer
        try:
            if not transfer.poll(False):
                return False
        except MPI.Exception as error:
            warn_of(error)
        try:
            if transfer.state == ARRIVED and transfer.recv is not None:
                transfer.recv.deliver(transfer.recv.arrived)
        except BufferError as error:
            warn_of(error)
        finally:
            transfer.end()
        return True


def count_abandoned():
    """How many freed or dropped requests are not yet complete."""
    return sum([type(work) is Abandoned for work in listed()])


cdef warn_of(error):
    """It is no fault of the present call, so that does not raise it."""
    warnings.warn(f"a request failed after it was freed: {error}", RuntimeWarning)
