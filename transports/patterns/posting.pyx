"""MPI messages of contiguous bytes that are posted once, for which mpi4py makes no objects."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc

from ..core.transfer cimport abandon
from ..node.library cimport Post, Status, mpi

from mpi4py import MPI

from ..plans.mpi import LARGEST_FRAGMENT

cdef int64_t largest_message = LARGEST_FRAGMENT


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Posting:
    """Its maker sets `comm`, `tag` and `kept`. It must be tested to its end, or abandoned."""

    def __dealloc__(self):
        PyMem_Free(self.messages)

    cdef add(self, int64_t address, int64_t nbytes, int rank, bint is_sent):
        cdef int64_t length
        cdef void *longer
        while nbytes:
            longer = PyMem_Realloc(self.messages, (self.count + 1) * sizeof(Message))
            if longer == NULL:
                raise MemoryError
            length = min(nbytes, largest_message)
            self.messages = <Message *>longer
            self.messages[self.count] = Message(address, length, rank, is_sent, False, 0)
            self.count += 1
            address += length
            nbytes -= length

    cdef post(self):
        """Post those that have been added since the last call."""
        cdef int code
        with nogil:  # another thread may be within MPI, in an operation that needs the GIL
            code = self.post_rest()
        if code:
            raise MPI.Exception(code)

    cdef bint test(self) except -1:
        """Whether all that have been posted are complete."""
        cdef bint are_complete
        cdef int code
        with nogil:
            code = self.test_rest(&are_complete)
        if code:
            raise MPI.Exception(code)
        return are_complete

    cdef abandon(self, bint cancels):
        """Leave them to the pending work. Unless it `cancels` the receives, peers can finish."""
        cdef Message message
        cdef Py_ssize_t posted = self.posted
        self.count = self.posted = 0
        for message in self.messages[:posted]:
            if message.is_active:
                request = MPI.Request.fromhandle(message.request)
                if cancels and not message.is_sent:
                    request.Cancel()
                abandon(request, self.kept)

    cdef int post_rest(self) noexcept nogil:
        cdef Message *message
        cdef Post post
        cdef int code
        while self.posted < self.count:
            message = self.messages + self.posted
            post = mpi.Isend if message.is_sent else mpi.Irecv
            code = post(
                <void *>message.address, message.nbytes, mpi.BYTE, message.rank, self.tag,
                self.comm, &message.request,
            )
            if code:
                return code
            message.is_active = True
            self.posted += 1
        return 0

    cdef int test_rest(self, bint *are_complete) noexcept nogil:
        cdef Message *message
        cdef Status status
        cdef Py_ssize_t i
        cdef int code, is_complete
        are_complete[0] = False
        for i in range(self.posted):
            message = self.messages + i
            if message.is_active:
                code = mpi.Test(&message.request, &is_complete, &status)
                message.is_active = not (code or is_complete)
                if code or not is_complete:
                    return code
        are_complete[0] = True
        return 0
