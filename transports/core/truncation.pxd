from libc.stdint cimport int64_t

from .argument cimport Argument


cpdef bint overruns() except -1
cdef shielded(message, Argument argument, int64_t *room=*)
cdef replaced_in_place(message, Argument argument, bint blocks)
cdef fitting(message, int64_t nbytes)
cdef receive_matched(comm, message, int64_t room, source, tag, status)
cdef sendable(comm, message, Argument argument, dest)
cpdef receive_object(comm, buf, source, tag)
cdef object_buffer(buf)
