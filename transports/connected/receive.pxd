from ..core.argument cimport Argument
from ..core.transfer cimport Transfer
from .channel cimport Channel, Matched
from .payload cimport Arrival


cdef class Receive(Transfer):
    cdef Channel channel
    cdef object source, tag, following
    cdef Arrival arrival
    cdef bint is_matched, is_orphan, is_expected
    cdef int fault

    cdef post(self, bint blocks=*)
    cdef adopt(self, Matched matched)
    cdef after(self, request)
    cdef bint advance(self) except -1
    cdef look(self)
    cdef block(self, status)


cdef Argument incoming(comm, message, source, op, stream)
cdef Receive new_receive(Channel channel, Argument argument, source, tag, bint persistent=*)
