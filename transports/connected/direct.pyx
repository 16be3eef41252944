"""The route for CUDA memory on one node: a buffer on the sender's device, which the receiver maps.

A ticket in the sender's arena says when it is full, and when it has been read. A receiver must be
able to read it without help. So an earlier message first asks it to map a sample of such memory.
"""

cimport cython
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from convertor.memory.pointer cimport Pointer

from .arena cimport ANSWERS, FAILED, FREE, FULL, TAKEN, TICKETS, acquire, release
from .payload cimport DIRECT, HANDLE_BYTES, absorb, start_pack, unpacks_from

from collections import defaultdict
from contextlib import suppress

from convertor.memory.device import Allocation
from convertor.memory.in_flight import watch
from convertor.memory.pool import tidiers

from .payload import Failed

MOST_BYTES = 256 << 20  # that are unread, unless they are one message

cdef dict questions = {}  # by GPU and the peer's arena: the place of its answer, and the sample
cdef dict unread = {}  # by ticket. They outlast Python, for a peer that reads before MPI ends.
Py_INCREF(unread)
cdef dict readers = {}  # by the sender's arena and the place of our answer: the GPU that maps it
cdef object mappings = defaultdict(dict)  # likewise, and then by allocation
cdef set used = set()  # the allocations that have been read since the last `tidy`


cdef int reaches(gpu, Arena own, Arena theirs) except -1:
    if theirs is own:
        return YES
    if (gpu, theirs) in questions:
        return acquire(own.header.answers + <int64_t>questions[gpu, theirs][0])
    return UNKNOWN if len(questions) < ANSWERS else NO


cdef bint point_at(Fields *fields, Pointer buffer) except -1:
    if (allocation := buffer.device.export(buffer.address)) is None:
        return False
    handle, fields.number, fields.base, fields.size = allocation
    memcpy(fields.handle, <char *><bytes>handle, HANDLE_BYTES)
    fields.address = buffer.address
    return True


cdef ask(Fields *fields, gpu, Arena theirs):
    """Add the question to a message of another route."""
    if (gpu, theirs) not in questions:
        key, sample = (gpu, theirs), gpu.scratch(1)
        with cython.critical_section(questions):
            questions.setdefault(key, (len(questions), sample))
    fields.answer, sample = questions[gpu, theirs]
    point_at(fields, sample)


cdef answer(Fields *fields, Arena theirs, gpu):
    cdef bint maps = False
    with suppress(BufferError):
        gpu.lock(<int64_t>theirs.header, <int64_t>(theirs.header.tickets + TICKETS), False)
        maps = mapped(fields, theirs, gpu) is not None
    if maps:
        readers[theirs, fields.answer] = gpu
    release(theirs.header.answers + fields.answer, YES if maps else NO)


cdef mapped(Fields *fields, Arena theirs, gpu):
    allocation = Allocation(fields.handle[:HANDLE_BYTES], fields.number, fields.base, fields.size)
    known = mappings[theirs, gpu]
    used.add(allocation)
    if (base := known.get(allocation)) is None:
        for old in list(known):  # one at the same addresses has been freed
            if old.base < fields.base + fields.size and fields.base < old.base + old.nbytes:
                known.pop(old, None)
        if (base := gpu.attach(allocation)) is None:
            return None
        known[allocation] = base
    return base + (fields.address - fields.base)


@cython.final
cdef class Packing(Departure):
    cdef Pointer buffer
    cdef Arena reader
    cdef uint32_t *ticket
    cdef object started

    cdef fill(self):
        self.started.wait()
        release(self.ticket, FULL)
        self.argument = self.started = None

    cdef fail(self):
        release(self.ticket, FAILED)


cdef int64_t sweep() except -1:
    """Drop the buffers that have been read, and count the bytes of the others."""
    cdef Packing each
    cdef int64_t nbytes = 0
    for each in list(unread.values()):
        with cython.critical_section(unread):
            if acquire(each.ticket) != FREE:
                nbytes += each.fields.nbytes
            else:
                unread.pop(each.fields.place, None)
    return nbytes


cdef Departure departure(Argument argument, Arena own, Arena theirs):
    cdef Packing packing = Packing.__new__(Packing)
    cdef int64_t ticket = 0, nbytes = argument.nbytes, waiting = sweep()
    gpu = argument.packer.region._first.device
    if waiting and waiting + nbytes > MOST_BYTES:
        return None
    try:
        packing.buffer = gpu.scratch(nbytes)
    except MemoryError:
        return None
    packing.started = start_pack(argument, packing.buffer, 0, nbytes)
    if theirs is not own and not point_at(&packing.fields, packing.buffer):
        return None
    packing.fields.answer = 0 if theirs is own else questions[gpu, theirs][0]
    packing.argument, packing.reader = argument, theirs
    packing.fields.route, packing.fields.nbytes = DIRECT, nbytes
    with cython.critical_section(unread):
        while ticket in unread:
            ticket += 1
        if ticket == TICKETS:
            return None
        packing.ticket, packing.fields.place = own.header.tickets + ticket, ticket
        unread[ticket], packing.ticket[0] = packing, TAKEN
    return packing


@cython.final
cdef class Reading(Arrival):
    cdef Arena arena
    cdef Pointer source
    cdef bint is_read

    cdef bint advance(self, Argument argument) except -1:
        cdef uint32_t *ticket = self.arena.header.tickets + self.fields.place
        if self.source is None and argument is not None:  # while the sender packs
            self.source = self.find()
        cdef uint32_t state = acquire(ticket)
        cdef Pointer source = self.source
        if self.is_read or state == TAKEN:
            return self.is_read
        if argument is not None and state == FULL:
            absorb(argument, source, 0, self.fields.nbytes, unpacks_from(argument, source.device))
            first = argument.packer.region._first
            if self.arena.offer is None and first.device is source.device:
                self.is_read = True  # a second mark could free a later message's buffer
                source.device.raise_flag(<int64_t>ticket, FREE, first, argument.stream)
                return True
        self.is_read = True
        release(ticket, FREE)
        if state == FAILED:
            raise Failed
        return True

    cdef Pointer find(self):
        if self.arena.offer is not None:  # our own, which its move keeps for as long as it needs
            return (<Packing>unread[self.fields.place]).buffer
        gpu = readers[self.arena, self.fields.answer]
        if (source := mapped(&self.fields, self.arena, gpu)) is None:
            raise MemoryError(f"{gpu} cannot map the {self.fields.size} bytes of a peer's buffer")
        return source


cdef Arrival arrival(Fields *fields, Arena theirs):
    cdef Reading reading = Reading.__new__(Reading)
    reading.fields, reading.arena = fields[0], theirs
    return reading


def is_awaited():
    """Whether a peer that has not ended has yet to read a buffer."""
    sweep()
    return any([not (<Packing>each).reader.header.ended for each in list(unread.values())])


@tidiers.append
def tidy():
    sweep()
    if mappings and not watch():  # unmapping waits for the whole device
        for known in list(mappings.values()):
            for allocation in known.keys() - used:
                known.pop(allocation, None)
        used.clear()
