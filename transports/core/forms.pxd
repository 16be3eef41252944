from libc.stdint cimport int64_t

from .argument cimport Argument, Options


cpdef enum Form:
    WHOLE  # one message
    BLOCK  # an equal block for each peer
    V  # a block of its own length for each peer
    W  # a datatype of its own for each peer, at a displacement in bytes
    REDUCTION  # one message to compute with
    REDUCTION_BLOCK  # the same, in an equal block for each rank
    TYPED  # one message for a window or a file, where MPI must see the element types
    MEMORY  # no message, but memory that MPI keeps


cdef tuple LOCATING  # the operations on pairs

cpdef Argument single(Options options, message, int use, op, stream, comm=*, peer=*)
cdef Argument placed(Options options, Argument argument, comm, peer)
cdef Argument in_equal_blocks(message, Options options, bint direct, int use, stream, int64_t peers)
cdef Argument to_reduce(message, Options options, bint direct, int use, stream, int64_t peers, op)
cdef int64_t item_size(Argument argument) except -1
cdef with_pair_type(message)
cdef tuple derived_for(Argument argument)
