from .argument cimport Argument


cdef bint buffers_meet(sendbuf, Argument send, recvbuf, Argument recv) except -1
cdef bint bytes_meet(Argument send, Argument recv) except -1
cdef bint is_derived(message) except -1
