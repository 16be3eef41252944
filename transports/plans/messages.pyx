"""The instructions that post a plan's MPI messages, and test them."""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t, uintptr_t

from convertor.moves.instructions cimport (
    FINISHED, NOT_YET, Instruction, Place, Step, place_of, zeroed
)

from ..core.transfer cimport abandon
from ..node.library cimport Handle, Post, Status, mpi

from mpi4py import MPI


cdef struct Message:
    Place place
    int nbytes, peer
    void *request  # where one of mpi4py's has its handle
    bint is_active


@cython.final
cdef class Messages:
    """Sends or receives, each given as its contiguous `Side` and its peer in `comm`.

    `memory` keeps that communicator, and the buffers that are no arrays of the step.
    """

    cdef Message *messages
    cdef Py_ssize_t count
    cdef int64_t nbytes
    cdef list requests
    cdef object memory
    cdef bint sending
    cdef Handle comm
    cdef int tag
    cdef object __weakref__

    def __init__(self, list messages, bint sending, comm, int tag, memory):
        cdef Message *message
        self.memory = memory
        self.messages = <Message *>zeroed(len(messages), sizeof(Message))
        self.requests = [MPI.Request() for _ in messages]
        self.sending = sending
        self.comm = comm.handle
        self.tag = tag
        for (side, peer), request in zip(messages, self.requests):
            message = self.messages + self.count
            message.place = place_of(side)
            message.nbytes = side.layout.size
            message.peer = peer
            message.request = <void *><uintptr_t>MPI._addressof(request)
            self.count += 1
            self.nbytes += side.layout.size

    def __dealloc__(self):
        PyMem_Free(self.messages)

    def __str__(self):
        kind = "send" if self.sending else "receive"
        return f"{self.count} MPI {kind}(s), {self.nbytes} bytes"

    def are_under_way(self):
        return not MPI.Request.Testall(self.requests)

    cdef abandon(self, arrays):
        """Cancel the receives, and leave all to the pending work."""
        requests, self.requests, self.count = self.requests, [], 0
        for request in filter(None, requests):
            if not self.sending:
                request.Cancel()
            abandon(request, (arrays, self.memory))


cdef class OnMessages(Instruction):
    cdef Messages group

    def __init__(self, str verb, Messages group):
        self.text = f"{verb} {group}"
        self.group = group
        self.nbytes = group.nbytes  # which MPI may copy within the call


@cython.final
cdef class Posting(OnMessages):
    def __init__(self, Messages group):
        super().__init__("post", group)

    cdef int run(self, Step step) noexcept nogil:
        cdef Post post = mpi.Isend if self.group.sending else mpi.Irecv
        cdef Message *message
        cdef Py_ssize_t i
        cdef int code
        for i in range(self.group.count):
            message = self.group.messages + i
            code = post(
                <void *>step.address(&message.place), message.nbytes, mpi.BYTE, message.peer,
                self.group.tag, self.group.comm, message.request,
            )
            if code:
                return mpi_has_failed(step, code)
            message.is_active = True
        return FINISHED

    cdef abandon(self, arrays):
        self.group.abandon(arrays)


@cython.final
cdef class Completing(OnMessages):
    def __init__(self, Messages group):
        super().__init__("wait for", group)

    cdef int run(self, Step step) noexcept nogil:
        cdef Message *message
        cdef Status status
        cdef Py_ssize_t i
        cdef int code, is_complete
        for i in range(self.group.count):
            message = self.group.messages + i
            if message.is_active:
                code = mpi.Test(message.request, &is_complete, &status)
                if code:
                    return mpi_has_failed(step, code)
                if not is_complete:
                    return NOT_YET
                message.is_active = False
        return FINISHED


cdef int mpi_has_failed(Step step, int code) noexcept with gil:
    return step.fail(MPI.Exception(code))
