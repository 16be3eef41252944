from libc.stdint cimport int64_t


cdef class Peers:
    cdef readonly object context, comm, group, rank
    cdef readonly bytes key
    cdef readonly dict arenas, unreceived, early
    cdef object tags
    cdef int64_t fragment_bytes, smallest, most_tag, expected
    cdef bint is_forced
    cdef object __weakref__

    cdef void expect(self, int receives) noexcept
    cdef add_unreceived(self, peer, int64_t fragments)
