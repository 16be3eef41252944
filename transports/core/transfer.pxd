from libc.stdint cimport int64_t

from .argument cimport Argument


cdef enum State:
    INACTIVE
    ACTIVE
    ARRIVED


cdef class Transfer:
    cdef readonly object _mpi
    cdef Argument send, recv
    cdef State state
    cdef bint persistent, counted, cancelled, starts_itself
    cdef bint is_captured  # by a CUDA graph, during which no other work may touch the device
    cdef int64_t partitions
    cdef object status, error
    cdef object __weakref__

    cdef Transfer detach(self)
    cdef abandon(self)
    cdef bint delivers(self) noexcept
    cdef start(self)
    cdef bint is_complete(self, bint waits) except -1
    cdef bint poll(self, bint waits) except -1
    cdef arrive(self)
    cdef end(self)
    cdef bint complete(self, status, bint wait, bint keep) except -1
    cdef move_partitions(self, Argument argument, numbers, bint packing)


cdef Transfer new_transfer(kind, mpi, Argument send, Argument recv, bint counted)
cdef abandon(request, messages)
cdef clear_failed(request)
cdef copy_status(source, target)
