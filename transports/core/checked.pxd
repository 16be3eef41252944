from libc.stdint cimport int64_t

from .argument cimport Argument
from .routines cimport Words

cdef enum:
    MOST_WORDS = 96


cdef struct Extent:  # of the arrays of one message
    int64_t origin  # the first one's element 0
    int64_t low, high


cdef struct Signature:  # all that the checks of a call depend on
    int64_t words[MOST_WORDS]
    Py_ssize_t count  # above MOST_WORDS if the call has none
    Extent extents[2]  # of the send and the receive
    bint sides_meet


cdef class CheckedCall:
    cdef Argument send, recv
    cdef object sendbuf, recvbuf, counts, theirs
    cdef bint sends, receives, is_in_place, is_bound, has_one_buffer, reduces
    cdef Py_ssize_t blocks[2]  # of the send and the receive; 0 if mpi4py is to read the call
    cdef bytes words
    cdef int64_t origins[2]
    cdef object op

    cdef bint encode(self, Words *words, sendbuf, recvbuf, op) except -1


cdef bint sign(
    Signature *signature, options, root, op, sendbuf, bint sends_per_rank, recvbuf,
    bint receives_per_rank, bint has_one_buffer,
) except -1
cdef CheckedCall recall(list recent, const Signature *signature)
cdef remember(list recent, CheckedCall checked, const Signature *signature, op)
