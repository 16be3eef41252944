from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer
from ..messages.arrays cimport Axes
from ..messages.region cimport Region
from ..moves.move cimport Move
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
    cdef start_without_op(self, Move move)
    cdef list start_all(self, list moves)
    cdef module_name(self, Move move)


cdef Packer new_packer(Region region, bint writable, op)
cdef read_packed(source, name, bint writable, Pointer first, Axes *axes, int64_t *nbytes)
cdef check_packed(dtype, int64_t nbytes, Region region, name)
cdef copy_bytes(Pointer target, Pointer source, int64_t nbytes, stream)
cdef bint are_modules_named() except -1
