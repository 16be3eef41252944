"""A message as the `Argument` of a call that computes on it."""

cimport cython
cimport numpy as cnp

from convertor.memory.pointer cimport pointer_to
from convertor.messages.parsing cimport named_type
from convertor.messages.region cimport Region, check_numbers
from convertor.moves.move cimport Move

from .argument cimport SEND, argument_of
from .forms cimport PINNED_BYTES, for_all, share
from .wire cimport Unit, unit_of

import numpy as np
from mpi4py import MPI

import convertor
from convertor.awareness import is_gpu_aware
from datatypes import Datatype, contiguous
from datatypes.coercion import as_datatype
from datatypes.datatype import has_gaps
from datatypes.matching import aligned_pair_for, pair_for
from datatypes.numpy_types import bfloat16

from .wire import mpi_type

cnp.import_array()

cdef tuple BITWISE = (MPI.BAND, MPI.BOR, MPI.BXOR)
cdef tuple DATATYPES = (MPI.Datatype, Datatype)
LOCATING = MPI.MINLOC, MPI.MAXLOC
cdef tuple OPERATIONS = (MPI.SUM, MPI.MAX, MPI.MIN, MPI.PROD, MPI.LAND, MPI.LOR, MPI.LXOR, *BITWISE)


cdef Argument to_reduce(
    message, Options options, bint direct, int use, stream, int64_t peers, op, bint widens
):
    """A message as an operation expects to find its elements, in a block for each of `peers`.

    A call that `widens` may compute in another type, since it names that of all sides.
    """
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
    elif widens and unit.own is None and region._element in ("FLOAT16_T", "BFLOAT16_T"):
        argument.place(None, False)
        argument = Widened(argument, np.float16 if region._element == "FLOAT16_T" else bfloat16())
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
cdef class Converted(Argument):
    """The bytes of a `packed` argument in host memory, in another form that MPI computes on."""

    cdef Argument packed

    cdef stand_for(self, Argument packed, Region region, memory):
        """MPI gets `memory`, a NumPy array, which the `region` lies in."""
        self.packed = packed
        self.prepare(region, packed.use, None, None)
        self.buffer, self.nbytes, self.staged = pointer_to(memory), memory.nbytes, True

    cdef convert(self):
        raise NotImplementedError

    cdef convert_back(self):
        raise NotImplementedError

    cdef Move begin(self):
        self.packed.pack()
        if self.use & SEND:
            self.convert()

    cdef unpack(self):
        if self.arrived and self.blocks != []:
            self.convert_back()
            self.packed.arrived = self.packed.nbytes
            self.packed.unpack()
        self.arrived = 0


@cython.no_gc
cdef class Spread(Converted):
    """Items with their gaps, as an operation on pairs or records finds them in memory."""

    def __init__(self, Argument packed, item, count):
        items = contiguous(count, item)
        before = max(0, -items.true_lb)
        # mpi4py shows a user's operation whole extents, the last one's padding included.
        after = max(0, items.true_lb + items.true_extent, items.extent)
        memory = np.zeros(before + after, np.uint8)
        self.stand_for(packed, Region(memory, items, 1, before), memory[before:])
        self.unit = packed.unit

    cdef convert(self):
        convertor.unpack(self.packed, self.packer.region)

    cdef convert_back(self):
        convertor.pack(self.packer.region, self.packed)


@cython.no_gc
cdef class Widened(Converted):
    """16-bit floats that this MPI lacks, as float32. So a result is rounded only once."""

    cdef object narrow_values, wide_values

    def __init__(self, Argument packed, dtype):
        self.narrow_values = np.frombuffer(packed, dtype)
        self.wide_values = np.zeros(len(self.narrow_values), np.float32)
        self.stand_for(packed, Region(self.wide_values), self.wide_values)
        self.unit = unit_of("FLOAT")
        self.count, self.datatype = len(self.wide_values), self.unit.own

    cdef convert(self):
        self.wide_values[...] = self.narrow_values

    cdef convert_back(self):
        with np.errstate(all="ignore"):  # as in MPI
            self.narrow_values[...] = self.wide_values
