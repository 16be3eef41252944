from libc.stdint cimport int64_t

from .argument cimport Argument, Options


cdef bint is_per_rank(message, bint typed, Py_ssize_t peers) except -1
cdef bint is_ambiguous(message, Py_ssize_t peers) except -1
cdef list for_each(name, given, Py_ssize_t peers, bint stride)
cdef list consecutive(list counts)
cdef (int64_t, int64_t) hull(list counts, list displacements) except *
cdef tuple w_items(message, Py_ssize_t peers)
cdef Argument in_blocks(
    bint typed, message, Options options, bint direct, int use, stream, Py_ssize_t peers,
    tuple absent
)
