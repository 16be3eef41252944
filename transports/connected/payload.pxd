from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer

from ..core.argument cimport Argument
from ..node.pending cimport Work


cdef enum:
    # Prime, so that no array of wider elements than bytes has this length.
    DESCRIPTOR_BYTES = 211
    KEY_BYTES = 16
    HANDLE_BYTES = 64

cdef enum Route:
    EAGER
    SHARED
    DIRECT
    PIPELINED


cdef struct Fields:
    char key[KEY_BYTES]
    int route, sender, tag, answer
    int64_t nbytes, place, fragment
    # A `DeviceHandle`.
    int64_t address, mappers, number, base, size
    char handle[HANDLE_BYTES]


cdef class Departure(Work):
    cdef Fields fields
    cdef Argument argument

    cdef fill(self)
    cdef fail(self)


cdef class Arrival:
    cdef Fields fields

    cdef bint advance(self, Argument argument) except -1


cdef bytes descriptor_of(Fields *fields)
cdef bint read_descriptor(const char *data, bytes key, Fields *fields) noexcept
cdef bint suits_fragments(Argument argument) except -1
cdef start_pack(Argument argument, Pointer target, int64_t start, int64_t nbytes)
cdef bint unpacks_from(Argument argument, device) except -1
cdef absorb(Argument argument, Pointer source, int64_t start, int64_t nbytes, bint in_place)
