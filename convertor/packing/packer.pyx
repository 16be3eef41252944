"""A checked message, and the moves between it and packed buffers."""

cimport cython
cimport numpy as cnp

from ..memcpy cimport selection
from ..messages.arrays cimport as_tuple, block_size, read_array
from ..messages.parsing cimport dtype_of, identity
from ..messages.region cimport check_writable
from ..moves.move cimport new_move
from ..moves.program cimport Program
from .accumulating cimport new_accumulator

from functools import lru_cache

from datatypes.layout import Run

from ..memcpy.operations import as_operation
from ..memory import in_flight
from .agreeing import check_as_packed

cnp.import_array()

cdef object DONE = in_flight.DONE


@cython.freelist(256)
cdef class Packer:
    """A region, with the modules that may move it and the operation that an unpack applies.

    A `Convertor` is a packer and a position, and an argument of an MPI call a packer and a buffer.
    """

    cdef prepare(self, Region region, bint writable, op, memcpy):
        """Raise all that can be wrong with the message."""
        self.region, self.nbytes = region, region._program.size
        self.allowed = selection.allowed_modules(memcpy)
        operation = None if op is None else as_operation(op)
        if writable:
            check_writable(region, operation is not None)
        if operation is not None:
            self.accumulator = new_accumulator(region, operation)

    cdef Move move(self, Pointer buffer, int64_t start, int64_t nbytes, bint packing, stream):
        """The move of `nbytes` from the packed position `start`, which is at `buffer`."""
        cdef Region region = self.region
        region._first.check(not packing)
        buffer.check(packing)
        return new_move(region._program, region._first, buffer, start, nbytes, packing, stream)

    cdef start(self, Move move):
        """Start a move, and return its `Completion`."""
        if self.accumulator is None or move.packing:
            return selection.start(move, self.allowed)
        return self.accumulator.start(move, self.allowed)

    cdef run(self, Move move):
        """Start a move, and return once the caller may use its host memory, if it has any."""
        move.watched = move.blocking = move.user.device is None or move.packed.device is None
        completion = self.start(move)
        if move.blocking and completion is not DONE:
            completion.wait()

    cdef start_without_op(self, Move move):
        return selection.start(move, self.allowed)

    cdef list start_all(self, list moves):
        """Start moves of whole messages, of any packers, with as few launches as possible."""
        return selection.start_all(moves, self.allowed)

    cdef module_name(self, Move move):
        """That of the module that would carry out a move. It raises if none can."""
        return selection.select(move, self.allowed).name


cdef Packer new_packer(Region region, bint writable, op):
    cdef Packer packer = Packer.__new__(Packer)
    packer.prepare(region, writable, op, None)
    return packer


cdef bint are_modules_named() except -1:
    """Whether the environment names the memcpy modules to use."""
    return selection.allowed_modules(None) is not None


cdef copy_bytes(Pointer target, Pointer source, int64_t nbytes, stream):
    """Copy contiguous bytes between any two memories, and wait for that."""
    cdef Move move = new_move(run_of(nbytes), source, target, 0, nbytes, True, stream)
    completion = selection.start(move, None)
    if completion is not DONE:
        completion.wait()


@lru_cache(maxsize=64)
def run_of(nbytes):
    return Program(Run(nbytes))


cdef read_packed(source, name, bint writable, Pointer first, Axes *axes, int64_t *nbytes):
    """`read_array` for a C-contiguous buffer, which also gives its size."""
    cdef cnp.dtype dtype = read_array(source, name, first, axes)
    nbytes[0] = block_size(axes, dtype.itemsize, True)
    if nbytes[0] < 0:
        raise BufferError(
            f"{name} must be contiguous in C order, got shape {as_tuple(axes.shape, axes.rank)} "
            f"with strides {as_tuple(axes.strides, axes.rank)}; use `copy` between two views"
        )
    if writable and first.readonly:
        raise BufferError(f"{name} must be writable, got a read-only {type(source).__name__}")
    return dtype


cdef dict agreeing = {}  # what has passed the full check, by identity


cdef check_packed(dtype, int64_t nbytes, Region region, name):
    """Refuse a packed buffer that holds neither bytes nor the message's elements."""
    if (<cnp.dtype>dtype).type_num == cnp.NPY_UINT8 or not nbytes:
        return
    item = region.item if region.item is not None else dtype_of(region)
    if (dtype is item or dtype is region.stored) and not cnp.PyDataType_HASFIELDS(dtype):
        return
    key = identity(dtype), identity(item), identity(region.stored)
    if key not in agreeing:
        check_as_packed(region, dtype, name)
        if len(agreeing) > 256:
            agreeing.clear()
        if item is not None:
            agreeing[key] = dtype, item, region.stored
