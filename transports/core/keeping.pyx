"""mpi4py's requests, which keep their buffers until MPI is done, also if freed or dropped."""

cimport cython
from cpython.ref cimport Py_REFCNT

from ..node.pending cimport Work, add, linger, progress, sweep
from .handles cimport set_handle, test, wait
from .transfer cimport abandon

import gc

from mpi4py import MPI

cdef object MpiRequest = MPI.Request, MpiPrequest = MPI.Prequest, NO_REQUEST = MpiRequest()
cdef object get_referents = gc.get_referents


cdef bint is_only_holder(request) except -1:
    """Whether it has a buffer, and no copy, as from `MPI.Request(request)`, has that too."""
    held = [each for each in get_referents(MpiRequest(request)) if each is not MpiRequest]
    buffer = held.pop() if held else None
    return buffer is not None and Py_REFCNT(buffer) == 2  # the request's reference, and this one


cdef hand_over(request):
    """Leave it to the pending work, and become a null request."""
    plain = (MpiPrequest if isinstance(request, MpiPrequest) else MpiRequest)(request)
    abandon(plain, getattr(request, "_messages", None))
    # mpi4py clears a handle only by freeing it, and then nobody learns that MPI is done.
    set_handle(request, NO_REQUEST)


class KeepingRequest(MPI.Request):
    """A request of mpi4py's that completes in the background if it is freed or dropped.

    One that `_is_lent` has told its handle, through which other code may have completed it.
    That of a reduction holds its `_messages`, since mpi4py does not.
    """

    __slots__ = ("_is_lent", "_messages")

    def __del__(self):
        if not self or hasattr(self, "_is_lent"):
            return
        if is_only_holder(self):
            hand_over(self)
        elif hasattr(self, "_messages"):
            add(Watched(MpiRequest(self), self._messages))

    def Free(self):
        """Let it complete unwatched."""
        if not self:
            return MpiRequest.Free(self)
        hand_over(self)
        sweep()

    def free(self):
        """`Free`, unless it is a null request."""
        if self:
            self.Free()

    def Wait(self, status=None):
        wait(self, status)
        linger()
        return then_progress(True)

    def Test(self, status=None):
        return then_progress(test(self, status))

    def wait(self, status=None):
        return then_progress(MpiRequest.wait(self, status))

    def test(self, status=None):
        return then_progress(MpiRequest.test(self, status))

    @property
    def handle(self):
        return lent(self).handle

    def py2f(self):
        return lent(self).py2f()

    def toint(self):
        return lent(self).toint()


@cython.final
cdef class Watched(Work):
    """Messages that stay until a dropped request is complete. A copy of that may yet complete it."""

    cdef object request, messages

    def __init__(self, request, messages):
        self.request, self.messages = request, messages

    cpdef bint advance(self) except -1:
        try:
            return self.request.Get_status()
        except MPI.Exception:
            return True


class KeepingPrequest(KeepingRequest, MPI.Prequest):
    __slots__ = ()


cdef lent(request):
    request._is_lent = True
    return MpiRequest(request)


cdef object Keeping = KeepingRequest, KeepingPersistent = KeepingPrequest


cpdef keeping(request):
    """The request for the program, in the place of a new one of mpi4py's."""
    return KeepingPersistent(request) if type(request) is MpiPrequest else Keeping(request)


cdef kept_request(Routine routine, comm, message, peer, tag):
    """`keeping` for the request of a routine that starts a send or a receive."""
    return routine.post(Keeping, comm, message, peer, tag)


cdef inline then_progress(result):
    progress(True)
    return result


def progressing(method):
    """A method of mpi4py's that may bring word from a peer, and so must deliver freed receives."""

    def call(*arguments, **keywords):
        result = method(*arguments, **keywords)
        return then_progress(keeping(result) if type(result) is MpiRequest else result)

    return call
