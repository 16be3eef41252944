from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer
from convertor.messages.region cimport Region
from convertor.moves.move cimport Move
from convertor.packing.packer cimport Packer

from .wire cimport Unit


cpdef enum Use:
    # How a call uses an argument, in any combination.
    SEND = 1
    RECEIVE = 2
    PARTLY = 4  # MPI may write less than all, and does not say how much


cdef class Options:
    cdef readonly object gpu_aware, order

    cpdef bint reads(self, device) except -1


cdef class Argument:
    cdef Packer packer
    cdef int use
    cdef Pointer buffer
    cdef Unit unit
    cdef readonly int64_t nbytes
    cdef int64_t skip, block_bytes
    cdef readonly bint staged
    cdef bint as_bytes
    cdef int mark_width
    cdef object count, displacements, datatype
    cdef list blocks
    cdef object given_stream, stream, unpacking
    cdef public int64_t arrived
    cdef Pointer before

    cdef prepare(self, Region region, int use, op, stream)
    cdef narrow(self, int64_t start, int64_t nbytes)
    cdef clip(self, int64_t nbytes)
    cdef Argument fragment(self, int64_t start, int64_t nbytes)
    cdef place(self, Options options, bint direct, bint staged=*)
    cpdef tuple spec(self)
    cdef Move begin(self)
    cpdef pack(self)
    cdef unpack(self)
    cdef unpack_blocks(self)
    cdef deliver(self, int64_t nbytes)
    cdef move(self, int64_t start, int64_t stop, bint packing)
    cdef accumulate(self)


cdef Argument new_argument(Region region, int use, op, stream)
cpdef Argument argument_of(message, order, int use, op, stream)
cpdef pack_all(list arguments)
cpdef unpack_all(list arguments)
cdef deliver_all(list arguments)
