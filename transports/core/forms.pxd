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


cdef enum:
    # A CUDA-aware MPI makes a blocking copy for each side of a message. Up to this size a pinned
    # buffer is faster (halo-128^3-x3); at 4 MiB it is four times slower (face-x).
    PINNED_BYTES = 512 << 10


cpdef ordinary(message)
cdef at_address(origin, count, datatype)
cpdef Argument single(Options options, message, int use, op, stream, comm=*, peer=*)
cdef Argument placed(Options options, Argument argument, comm, peer)
cdef Argument staged_send(Options options, message, stream)
cdef Argument in_equal_blocks(message, Options options, bint direct, int use, stream, int64_t peers)
cdef int64_t item_size(Argument argument) except -1
cdef for_all(message, int64_t peers)
cdef int64_t share(int64_t count, int64_t peers) except -1
cdef tuple derived_for(Argument argument)
