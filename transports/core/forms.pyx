"""mpi4py's forms of message, each as an `Argument`."""

cimport cython

from convertor.memcpy.module cimport Move
from convertor.memcpy.program cimport Program
from convertor.memcpy.selection cimport select
from convertor.memory.pointer cimport pointer_to
from convertor.messages.parsing cimport as_region, list_items
from convertor.messages.region cimport Region

from .argument cimport RECEIVE, SEND, new_argument
from .wire cimport Unit

from functools import cache

import numpy as np
from mpi4py import MPI

import convertor
from datatypes import Datatype, contiguous, to_mpi
from datatypes.arguments import natural
from datatypes.coercion import as_datatype

from .blocks import v_form, w_form
from .long_runs import SMALLEST_BYTES, as_derived
from .wire import has_gaps

cdef enum:
    # A CUDA-aware MPI makes a blocking copy for each side of a message. Up to this size a pinned
    # buffer is faster (halo-128^3-x3); at 4 MiB it is four times slower (face-x).
    PINNED_BYTES = 512 << 10

cdef int64_t smallest_derived = SMALLEST_BYTES
BITWISE = MPI.BAND, MPI.BOR, MPI.BXOR
cdef tuple OPERATIONS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.LAND, MPI.LOR, MPI.LXOR, *BITWISE)


cpdef Argument single(Options options, message, int use, op, stream, bint to_self=False):
    """The message of a send or a receive."""
    cdef Region region = as_region(message, options.order)
    cdef Argument argument = new_argument(region, use, op, stream)
    if argument.nbytes >= smallest_derived and op is None and suits_mpi(argument):
        for datatype in region._program.layout.compiled(as_derived, region._element):
            argument.buffer, argument.nbytes = region._first, region._program.high
            argument.count, argument.datatype = 1, datatype
            return argument
    argument.place(options.gpu_aware and not is_better_pinned(argument, to_self))
    return argument


cdef bint is_better_pinned(Argument argument, bint to_self) noexcept:
    """Whether a device message should go through the host, even though MPI could read it."""
    if argument.nbytes > PINNED_BYTES:
        return False
    if argument.use == RECEIVE:  # the class of a request must not depend on a size
        return not argument.packer.region._program.contiguous
    # Open MPI 5.0 crashes if a rank sends from the host to its own device buffer.
    return argument.use == SEND and not to_self


cdef bint suits_mpi(Argument argument) except -1:
    """Whether it is a host view, and nobody has asked for another module to move it."""
    cdef Region region = argument.packer.region
    if region._first.device is not None or type(region._program) is not Program:
        return False
    move = argument.packer.move(region._first, 0, argument.nbytes, True, None)
    return select(move, argument.packer.allowed).name == "host"


cdef Argument in_form(Form form, Options options, message, int use, stream, int64_t peers, op):
    """One side of a collective, which has a block for each of the `peers` unless it is whole."""
    if form == V or form == W:
        return in_blocks(form, options, message, use, stream, peers)
    if peers > 1 and isinstance(message, (list, tuple)):
        message = for_all(message, peers)
    cdef Argument argument = new_argument(as_region(message, options.order), use, None, stream)
    cdef bint reduces = form == REDUCTION or form == REDUCTION_BLOCK
    argument.place(options.gpu_aware and not reduces)  # a user's operation expects host memory
    if reduces:
        argument = to_reduce(argument, message, op)
    if peers > 1:
        share(argument, peers, reduces)
    return argument


cdef tuple for_all(message, peers):
    """A list whose count is that of one block, as one for all the blocks."""
    buffer, count, displacement, datatype = list_items(message)
    count = None if count is None else natural("count", count) * peers
    return buffer, count, displacement, datatype


cdef share(Argument argument, peers, bint reduces):
    """Give it the count of one block."""
    count = argument.count
    if not reduces:
        argument.datatype, count = argument.unit.datatype, argument.nbytes // argument.unit.size
    if count % peers:
        raise ValueError(f"cannot split {count} elements among {peers} ranks")
    argument.count = count // peers


cdef Argument in_blocks(Form form, Options options, message, int use, stream, peers):
    blocks = v_form(message, options.order, peers) if form == V else w_form(message, peers)
    cdef Argument argument = new_argument(blocks.region, use, None, stream)
    argument.place(options.gpu_aware)
    _, argument.count, argument.displacements, argument.datatype, argument.blocks = blocks
    return argument


cdef Argument to_reduce(Argument argument, message, op):
    """The same bytes, as an operation expects to find its elements."""
    cdef Region region = argument.packer.region
    cdef Unit unit = argument.unit
    if not is_predefined(op):
        last = message[-1] if isinstance(message, (list, tuple)) else None
        return in_items(argument, region._item, last if isinstance(last, MPI.Datatype) else None)
    # An array that has no MPI type counts as bytes, which Open MPI would add without a word.
    if unit.own is None or (
        unit.untyped and not isinstance(region.item, Datatype) and op not in BITWISE
    ):
        raise TypeError(f"this MPI has no type to reduce {region!r} with")
    if unit.gaps:
        return in_items(argument, unit.own, unit.own)
    argument.count, argument.datatype = argument.nbytes // unit.size, unit.own
    return argument


cdef bint is_predefined(op) except -1:
    for constant in OPERATIONS:  # asking takes as long as a small pack
        if op is constant:
            return True
    if not isinstance(op, MPI.Op):
        raise TypeError(f"op must be an MPI.Op, such as MPI.SUM, got {op!r}")
    return op.is_predefined


cdef Argument in_items(Argument argument, item, datatype):
    """The bytes as whole items, under MPI's `datatype` for one; or else under one of our making."""
    item = as_datatype(item)
    count = argument.nbytes // item.size if item.size else 0
    if has_gaps(item):
        argument = Spread(argument, item, count)
    argument.count, argument.datatype = count, _kept(item) if datatype is None else datatype
    return argument


@cache  # MPI may hold it, and a program reduces few types
def _kept(item):
    return to_mpi(item)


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
        self.buffer, self.nbytes, self.staged = pointer_to(memory[before:]), after, True

    cdef Move begin(self):
        self.packed.pack()
        if self.use & SEND:
            convertor.unpack(self.packed, self.items)

    cdef unpack(self):
        if self.arrived:
            convertor.pack(self.items, self.packed)
            self.packed.arrived = self.packed.nbytes
            self.packed.unpack()
        self.arrived = 0
