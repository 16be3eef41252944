"""mpi4py's forms of message, each as an `Argument`."""

from convertor.messages.arrays cimport has_mask
from convertor.messages.parsing cimport as_count, buffer_of, dtype_of, item_at, length, list_items
from convertor.messages.region cimport Region
from convertor.moves.program cimport Program

from .argument cimport RECEIVE, SEND, argument_of
from .handles cimport rank_in

from mpi4py import MPI

from convertor.awareness import open_mpi_layer
from datatypes import contiguous, from_numpy
from datatypes.coercion import as_datatype

from .long_runs import SMALLEST_BYTES, as_derived

cdef int64_t smallest_derived = SMALLEST_BYTES
cdef object BOTTOM = MPI.BOTTOM, Intracomm = MPI.Intracomm


cpdef ordinary(message):
    """A message that only mpi4py takes, with no buffer or a contiguous masked one, in our terms."""
    if message is None:
        return b""
    buffer = buffer_of(message)
    if has_mask(buffer) and buffer.flags.forc:
        return buffer.data if buffer is message else (buffer.data, *message[1:])
    if length(message) < 2 or not (item_at(message, 0) is BOTTOM or item_at(message, 0) is None):
        return message
    _, count, displacement, datatype = list_items(message)
    if not count:
        return b""
    return at_address((displacement or 0) * as_datatype(datatype).extent, count, datatype)


cdef at_address(origin, count, datatype):
    items = contiguous(count, datatype)
    memory = MPI.buffer.fromaddress(origin + items.true_lb, items.true_extent)
    return Region(memory, datatype, count, -items.true_lb)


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


cdef Argument staged_send(Options options, message, stream):
    """The argument of a send that MPI reads from a copy."""
    cdef Argument argument = argument_of(ordinary(message), options.order, SEND, None, stream)
    argument.place(options, True, True)
    return argument


cdef bint is_better_pinned(Argument argument, comm, peer) except -1:
    """Whether a device message should go through the host, even though MPI could read it."""
    if argument.nbytes > PINNED_BYTES and not is_slow_to_self(comm, peer):
        return False
    if argument.use == RECEIVE:  # the class of a request must not depend on a size
        return not argument.packer.region._program.contiguous
    return argument.use == SEND


cdef bint is_slow_to_self(comm, peer) except -1:
    """Open MPI's `ob1` takes a rank's device bytes to itself at under 1 GB/s (messages)."""
    return isinstance(comm, Intracomm) and peer == rank_in(comm) and open_mpi_layer() == "ob1"


cdef tuple derived_for(Argument argument):
    """`as_derived` for a whole host view that nobody has asked another module to move."""
    cdef Region region = argument.packer.region
    if argument.nbytes < max(smallest_derived, region._program.size) or argument.packer.accumulator:
        return ()
    if region._first.device is not None or type(region._program) is not Program:
        return ()
    move = argument.packer.move(region._first, 0, argument.nbytes, True, None)
    if argument.packer.module_name(move) != "host":
        return ()
    return region._program.layout.compiled(as_derived, region._element)


cdef Argument in_equal_blocks(
    message, Options options, bint direct, int use, stream, int64_t peers
):
    """One side of a collective, which has a block for each of the `peers`."""
    message = ordinary(for_all(message, peers))
    cdef Argument argument = argument_of(message, options.order, use, None, stream)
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
