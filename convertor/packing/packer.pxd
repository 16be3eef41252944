from libc.stdint cimport int64_t

from ..memcpy.module cimport Move
from ..memory.pointer cimport Pointer
from ..messages.arrays cimport Axes
from ..messages.region cimport Region
from .accumulating cimport Accumulator


cdef class Packer:
    cdef readonly Region region
    cdef readonly int64_t nbytes
    cdef list allowed
    cdef Accumulator accumulator

    cdef prepare(self, Region region, bint writable, op, memcpy)
    cdef Move move(self, Pointer buffer, int64_t start, int64_t nbytes, bint packing, stream)
    cdef start(self, Move move)
    cdef run(self, Move move)


cdef Packer new_packer(Region region, bint writable, op)
cdef read_packed(source, name, bint writable, Pointer first, Axes *axes, int64_t *nbytes)
cdef check_packed(dtype, int64_t nbytes, Region region, name)
