"""The bytes of a large message, and the descriptor that MPI matches in their place."""

from libc.string cimport memcmp, memcpy

from convertor.messages.region cimport Region
from convertor.moves.move cimport Move
from convertor.moves.program cimport Joined, Program
from convertor.packing.packer cimport copy_bytes

from mpi4py import MPI

from datatypes.axes import axes_of

# A descriptor is also a pickle, of a call that raises. So no receive of an object is misled by one.
cdef bytes PREFIX = b"ctransports.connected.channel\nrefuse\n(C" + bytes([sizeof(Fields)])
cdef bytes SUFFIX = b"tR.".ljust(DESCRIPTOR_BYTES - len(PREFIX) - sizeof(Fields))
assert len(PREFIX) + sizeof(Fields) + len(SUFFIX) == DESCRIPTOR_BYTES

cdef enum:
    # A transpose is fast only if a fragment has this much of each row that it reads (transpose).
    TILE_BYTES = 128
    FRAGMENT_BYTES = 256 << 10


class Failed(MPI.Exception):
    def __init__(self):
        super().__init__(MPI.ERR_OTHER)

    def __str__(self):
        return "the sender failed while it packed this message"


cdef class Departure(Work):
    """Room for an argument's bytes, and the `fields` that say where. It needs no receiver.

    One whose room has to be given back adds itself to the pending work.
    """

    cdef fill(self):
        """Pack them all, once the descriptor has left. After an exception it goes on."""
        raise NotImplementedError

    cdef fail(self):
        """Tell the receiver that the rest will not come."""
        raise NotImplementedError


cdef class Arrival:
    """The bytes that a descriptor stands for."""

    cdef bint advance(self, Argument argument) except -1:
        """`absorb` what has come, or with None drop it, and mark it as read. Is that all?"""
        raise NotImplementedError


cdef bytes descriptor_of(Fields *fields):
    return PREFIX + (<char *>fields)[:sizeof(Fields)] + SUFFIX


cdef bint read_descriptor(const char *data, bytes key, Fields *fields) noexcept:
    """Whether a message of a descriptor's length is one."""
    memcpy(fields, data + len(PREFIX), sizeof(Fields))
    return not memcmp(fields.key, <char *>key, KEY_BYTES)


cdef bint suits_fragments(Argument argument) except -1:
    """Whether its host message moves as fast in small fragments as it does whole."""
    cdef Region part = argument.packer.region
    for part in (<Joined>part._program).regions if type(part._program) is Joined else (part,):
        if type(part._program) is Program and part._program.layout.compiled(has_wide_tiles):
            return False
    return True


def has_wide_tiles(layout):
    inner, furthest = 1, 0
    for count, stride in reversed(axes_of(layout) or ()):
        if 0 < abs(stride) < furthest and inner * (TILE_BYTES // abs(stride)) > FRAGMENT_BYTES:
            return True
        inner, furthest = inner * count, max(furthest, abs(stride))
    return False


cdef start_pack(Argument argument, Pointer target, int64_t start, int64_t nbytes):
    start += argument.skip
    return argument.packer.start(
        argument.packer.move(target, start, nbytes, True, argument.given_stream)
    )


cdef bint unpacks_from(Argument argument, device) except -1:
    """Whether fragments in a memory are best unpacked where they lie."""
    if not argument.staged:
        return True
    if argument.packer.accumulator is not None or argument.packer.allowed is not None:
        return False
    if argument.packer.region._first.device is not device:
        return False
    return device is not None or suits_fragments(argument)


cdef absorb(Argument argument, Pointer source, int64_t start, int64_t nbytes, bint in_place):
    """Unpack a fragment `in_place`; or gather it in the staging buffer, for one unpack at the end.

    Only a move within one device may still be running on return, on the argument's stream.
    """
    cdef Move move
    if in_place:
        move = argument.packer.move(source, argument.skip + start, nbytes, False, argument.stream)
        argument.packer.run(move)
        return
    copy_bytes(argument.buffer.shifted(start), source, nbytes, None)
    argument.arrived = max(argument.arrived, start + nbytes)
