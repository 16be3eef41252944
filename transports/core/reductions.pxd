from libc.stdint cimport int64_t

from .argument cimport Argument, Options


cdef tuple LOCATING  # the operations on pairs

cdef Argument to_reduce(
    message, Options options, bint direct, int use, stream, int64_t peers, op, bint widens
)
cdef with_pair_type(message)
