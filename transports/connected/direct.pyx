"""The route for CUDA memory on one node: a buffer on the sender's device, which the receiver maps.

A ticket in the sender's arena says when it is full, and when it has been read. A receiver must be
able to read it without help. So an earlier message first asks it to map a sample of such memory.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from convertor.memory.pointer cimport Pointer

from ..node.pending cimport add, sweep
from ..node.waiting cimport acquire, release
from .arena cimport ANSWERS, FAILED, FREE, FULL, TAKEN, TICKETS
from .payload cimport DIRECT, HANDLE_BYTES, absorb, start_pack, unpacks_from

from contextlib import suppress

from convertor.memory.device import Allocation

from ..node.chunks import DeviceHandle, device_heap
from ..node.keepers import Keeper, keepers
from ..node.mappings import device_memory, pin_for_good
from .payload import Failed

MOST_BYTES = 256 << 20  # that are unread, unless they are one message

cdef dict questions = {}  # by GPU and the peer's arena: the place of its answer, and the sample
cdef dict unread = {}  # the messages, by ticket
# By the sender's arena and the place of our answer: the GPU that maps its memory, and the address
# of the arena's tickets on that GPU.
cdef dict readers = {}


cdef int reaches(gpu, Arena own, Arena theirs) except -1:
    if theirs is own:
        return YES
    if (gpu, theirs) in questions:
        return acquire(own.header.answers + <int64_t>questions[gpu, theirs][0])
    return UNKNOWN if len(questions) < ANSWERS else NO


cdef point_at(Fields *fields, Pointer lease):
    allocation, fields.address, fields.mappers = lease.owner.handle
    handle, fields.number, fields.base, fields.size = allocation
    memcpy(fields.handle, <char *><bytes>handle, HANDLE_BYTES)


cdef Pointer mapped(Fields *fields, peer, gpu):
    """What the sender has pointed at."""
    allocation = Allocation(fields.handle[:HANDLE_BYTES], fields.number, fields.base, fields.size)
    return device_memory(peer, DeviceHandle(allocation, fields.address, fields.mappers), gpu)


cdef bint has_asked(gpu, Arena theirs) except -1:
    return (gpu, theirs) in questions


cdef ask(Fields *fields, gpu, Arena theirs):
    """Add the question to a message of another route, if there is memory for a sample."""
    if not has_asked(gpu, theirs):
        try:
            key, sample = (gpu, theirs), device_heap(gpu).lease(1)
        except (BufferError, MemoryError, OSError):
            return
        with cython.critical_section(questions):
            questions.setdefault(key, (len(questions), sample))
    fields.answer, sample = questions[gpu, theirs]
    point_at(fields, sample)


cdef answer(Fields *fields, peer, Arena theirs, gpu):
    cdef uint32_t word = NO
    with suppress(BufferError, OSError):
        mapped(fields, peer, gpu)
        tickets = Pointer(theirs, <int64_t>theirs.header.tickets)
        readers[theirs, fields.answer] = gpu, pin_for_good(gpu, tickets, TICKETS * sizeof(uint32_t))
        word = YES
    release(theirs.header.answers + fields.answer, word)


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

    cpdef bint advance(self) except -1:
        """Give the buffer back once it has been read."""
        if acquire(self.ticket) != FREE:
            return False
        with cython.critical_section(unread):
            del unread[self.fields.place]
        return True


cdef Departure departure(Argument argument, Arena own, Arena theirs):
    cdef Packing packing = Packing.__new__(Packing)
    cdef int64_t ticket = 0, nbytes = argument.nbytes
    sweep(len(unread) > 0)
    cdef int64_t waiting = sum([(<Packing>each).fields.nbytes for each in list(unread.values())])
    gpu = argument.packer.region._first.device
    if waiting and waiting + nbytes > MOST_BYTES:
        return None
    try:
        packing.buffer = device_heap(gpu).lease(nbytes)
    except (BufferError, MemoryError, OSError):
        return None
    packing.started = start_pack(argument, packing.buffer, 0, nbytes)
    point_at(&packing.fields, packing.buffer)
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
    packing.is_local = True
    add(packing)
    return packing


@cython.final
@cython.no_gc  # so its mapping does not look unused while a dropped receive goes on
cdef class Reading(Arrival):
    cdef object peer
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
            if self.arena.chunk is None and first.device is source.device:
                self.is_read = True  # a second mark could free a later message's buffer
                _, tickets = readers[self.arena, self.fields.answer]
                address = tickets + self.fields.place * sizeof(uint32_t)
                source.device.raise_flag(address, FREE, first, argument.stream)
                return True
        self.is_read = True
        release(ticket, FREE)
        if state == FAILED:
            raise Failed
        return True

    cdef Pointer find(self):
        if self.arena.chunk is not None:  # our own, which its move keeps for as long as it needs
            return (<Packing>unread[self.fields.place]).buffer
        gpu, _ = readers[self.arena, self.fields.answer]
        try:
            return mapped(&self.fields, self.peer, gpu)
        except BufferError as error:
            text = f"{gpu} cannot map the {self.fields.size} bytes of a peer's buffer"
            raise MemoryError(text) from error


cdef Arrival arrival(Fields *fields, peer, Arena theirs):
    cdef Reading reading = Reading.__new__(Reading)
    reading.fields, reading.peer, reading.arena = fields[0], peer, theirs
    return reading


class Buffers(Keeper):
    def is_needed_by_peer(self):
        """Whether a peer that has not ended has yet to read a buffer."""
        sweep(True)
        return any([not (<Packing>each).reader.header.ended for each in list(unread.values())])


keeper = Buffers()
keepers.append(keeper)
