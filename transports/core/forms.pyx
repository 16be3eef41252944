"""mpi4py's forms of message, each as an `Argument`."""

cimport cython
cimport numpy as cnp

from convertor.memcpy.module cimport Move
from convertor.memcpy.program cimport Program
from convertor.memcpy.selection cimport select
from convertor.memory.pointer cimport pointer_to
from convertor.messages.parsing cimport as_count, dtype_of, length, list_items, named_type
from convertor.messages.region cimport Region, check_numbers

from .argument cimport RECEIVE, SEND, argument_of
from .wire cimport Unit, unit_of

import numpy as np
from mpi4py import MPI

import convertor
from convertor.awareness import is_gpu_aware
from datatypes import Datatype, contiguous, from_numpy
from datatypes.coercion import as_datatype
from datatypes.datatype import has_gaps
from datatypes.matching import aligned_pair_for, pair_for

from .long_runs import SMALLEST_BYTES, as_derived
from .wire import mpi_type

cnp.import_array()

cdef enum:
    # A CUDA-aware MPI makes a blocking copy for each side of a message. Up to this size a pinned
    # buffer is faster (halo-128^3-x3); at 4 MiB it is four times slower (face-x).
    PINNED_BYTES = 512 << 10

cdef int64_t smallest_derived = SMALLEST_BYTES
cdef tuple BITWISE = (MPI.BAND, MPI.BOR, MPI.BXOR)
cdef tuple DATATYPES = (MPI.Datatype, Datatype)
LOCATING = MPI.MINLOC, MPI.MAXLOC
cdef tuple OPERATIONS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.LAND, MPI.LOR, MPI.LXOR, *BITWISE)


cpdef Argument single(Options options, message, int use, op, stream, comm=None, peer=None):
    """The message of a send or a receive, with a `peer` on `comm`."""
    return placed(options, argument_of(message, options.order, use, op, stream), comm, peer)


cdef Argument placed(Options options, Argument argument, comm, peer):
    cdef Region region = argument.packer.region
    for datatype in derived_for(argument):
        argument.buffer, argument.nbytes = region._first, region._program.high
        argument.count, argument.datatype = 1, datatype
        return argument
    cdef bint on_host = region._first.device is None
    argument.place(options, on_host or not is_better_pinned(argument, comm, peer))
    return argument


cdef bint is_better_pinned(Argument argument, comm, peer) except -1:
    """Whether a device message should go through the host, even though MPI could read it."""
    if argument.nbytes > PINNED_BYTES:
        return False
    if argument.use == RECEIVE:  # the class of a request must not depend on a size
        return not argument.packer.region._program.contiguous
    # Open MPI 5.0 crashes if a rank sends from the host to its own device buffer.
    return argument.use == SEND and peer != comm.Get_rank()


cdef tuple derived_for(Argument argument):
    """`as_derived` for a whole host view that nobody has asked another module to move."""
    cdef Region region = argument.packer.region
    if argument.nbytes < max(smallest_derived, region._program.size) or argument.packer.accumulator:
        return ()
    if region._first.device is not None or type(region._program) is not Program:
        return ()
    move = argument.packer.move(region._first, 0, argument.nbytes, True, None)
    if select(move, argument.packer.allowed).name != "host":
        return ()
    return region._program.layout.compiled(as_derived, region._element)


cdef Argument in_equal_blocks(
    message, Options options, bint direct, int use, stream, int64_t peers
):
    """One side of a collective, which has a block for each of the `peers`."""
    cdef Argument argument = argument_of(for_all(message, peers), options.order, use, None, stream)
    argument.place(options, direct)
    if peers > 1:
        argument.datatype = argument.unit.datatype
        argument.count = share(argument.nbytes // argument.unit.size, peers)
        argument.block_bytes = argument.nbytes // peers
        if length(message) < 0:
            share(argument.nbytes // item_size(argument), peers)  # no record or string is split
    return argument


cdef int64_t item_size(Argument argument) except -1:
    """The packed size of its array's elements; or else of its one basic type, or of a byte."""
    dtype = dtype_of(argument.packer.region)
    if dtype is None or dtype.itemsize == argument.unit.size:
        return argument.unit.size
    return from_numpy(dtype).size or 1


cdef for_all(message, int64_t peers):
    """A list whose count is that of one block, as one for all the blocks."""
    if peers <= 1 or length(message) < 0:
        return message
    buffer, count, displacement, datatype = list_items(message)
    count = None if count is None else as_count("count", count) * peers
    return buffer, count, displacement, datatype


cdef int64_t share(int64_t count, int64_t peers) except -1:
    if count % peers:
        raise ValueError(f"cannot split {count} elements among {peers} ranks")
    return count // peers


cdef Argument to_reduce(message, Options options, bint direct, int use, stream, int64_t peers, op):
    """A message as an operation expects to find its elements, in a block for each of `peers`."""
    cdef Argument argument = argument_of(for_all(message, peers), options.order, use, None, stream)
    cdef Region region = argument.packer.region
    cdef Unit unit = unit_of(region._element)
    cdef bint is_usual = is_among(op, OPERATIONS)
    cdef bint is_users = not (is_usual or is_predefined(op))
    named = named_type(message)
    cdef bint is_typed = named is not None and isinstance(named, DATATYPES)
    if not (is_users or is_typed or is_among(op, BITWISE)):
        check_numbers(region)
    if is_users:  # such an operation expects host memory
        named = named if isinstance(named, MPI.Datatype) else None
        argument = in_items(argument, region._item if named is None else named, named)
    elif unit.gaps or (not is_usual and op in LOCATING and (pair := pair_for(region._item))):
        unit = unit if unit.gaps else unit_of(pair._name)
        argument = in_items(argument, unit.own, unit.own)
    elif not is_usual and op in LOCATING and region._element is None:
        raise TypeError(f"MINLOC and MAXLOC need records of a value and an int32, got {region!r}")
    # An array that has no MPI type counts as bytes, which Open MPI would add without a word.
    elif unit.own is None or (
        unit.untyped and not isinstance(region.item, Datatype) and op not in BITWISE
    ):
        raise TypeError(f"this MPI has no type to reduce {region!r} with")
    else:
        # An MPI that only moves device memory may crash when it computes there.
        device = region._first.device
        direct = direct and is_usual and device is not None and is_gpu_aware(device.memory)
        direct &= region._program.contiguous or argument.nbytes > PINNED_BYTES
        argument.place(options, direct)
        argument.count, argument.datatype = argument.nbytes // unit.size, unit.own
    if peers > 1:
        argument.count = share(argument.count, peers)
    return argument


cdef with_pair_type(message):
    """An array of records with its pair type named, if there is one that lies alike."""
    pair = aligned_pair_for(message.dtype) if cnp.PyArray_Check(message) else None
    return message if pair is None else (message, unit_of(pair._name).own)


cdef inline bint is_among(op, tuple constants) noexcept:
    for constant in constants:  # asking the operation takes as long as a small pack
        if op is constant:
            return True
    return False


cdef bint is_predefined(op) except -1:
    if not isinstance(op, MPI.Op):
        raise TypeError(f"op must be an MPI.Op, such as MPI.SUM, got {op!r}")
    return op.is_predefined


cdef Argument in_items(Argument argument, item, datatype):
    """The bytes as whole items, under MPI's `datatype` for one; or else under one of our making."""
    item = as_datatype(item)
    argument.place(None, False)
    count = argument.nbytes // item.size if item.size else 0
    if has_gaps(item):
        argument = Spread(argument, item, count)
    argument.count, argument.datatype = count, mpi_type(item) if datatype is None else datatype
    return argument


@cython.no_gc
cdef class Spread(Argument):
    """Items with their gaps, as an operation on pairs or records finds them in memory."""

    cdef Argument packed
    cdef Region items

    def __init__(self, Argument packed, item, count):
        items = contiguous(count, item)
        before = max(0, -items.true_lb)
        # mpi4py shows a user's operation whole extents, the last one's padding included.
        after = max(0, items.true_lb + items.true_extent, items.extent)
        memory = np.zeros(before + after, np.uint8)
        self.packed, self.items = packed, Region(memory, items, 1, before)
        self.prepare(self.items, packed.use, None, None)
        self.unit = packed.unit
        self.buffer, self.nbytes, self.staged = pointer_to(memory[before:]), after, True

    cdef Move begin(self):
        self.packed.pack()
        if self.use & SEND:
            convertor.unpack(self.packed, self.items)

    cdef unpack(self):
        if self.arrived and self.blocks != []:
            convertor.pack(self.items, self.packed)
            self.packed.arrived = self.packed.nbytes
            self.packed.unpack()
        self.arrived = 0
