"""The private duplicate that a connected communicator's messages travel on.

Only a descriptor itself has its message's size. So a probe that meets one takes it out of MPI, and
with it all that came earlier from its source, to keep their order. They wait in a queue that
receives search first.
"""

cimport cython
from libc.string cimport memcpy

from ..core.keeping cimport keeping
from ..core.transfer cimport copy_status
from ..core.truncation cimport object_buffer, receive_object
from ..node.pending cimport add_call, progress
from ..node.waiting cimport pause
from . cimport routes
from .payload cimport (
    DESCRIPTOR_BYTES, EAGER, KEY_BYTES, Departure, Fields, descriptor_of, read_descriptor
)

from weakref import WeakValueDictionary

from mpi4py import MPI
from mpi4py.MPI import Comm

from ..core.keeping import KeepingRequest
from .routes import PROTOCOLS

LENGTH = DESCRIPTOR_BYTES
# Smaller blocks of a collective gain more from one launch for all.
cdef int64_t BLOCK_BYTES = 512 << 10
cdef object BYTE = MPI.BYTE, Status = MPI.Status, isend = Comm.Isend, improbe = Comm.Improbe
cdef object awaited = WeakValueDictionary()  # the `Awaited` requests, by their identity
cdef int ANY_SOURCE = MPI.ANY_SOURCE, ANY_TAG = MPI.ANY_TAG, PROC_NULL = MPI.PROC_NULL


class Described(KeepingRequest):
    """The send of a descriptor."""

    __slots__ = ()

    def Cancel(self):
        """Nothing, since its bytes have left."""

    cancel = Cancel


class Awaited(KeepingRequest):
    """The receive of an object on a `channel`, into whose `memory` a descriptor may come."""

    __slots__ = ("channel", "memory")


@cython.final
cdef class Matched:
    """A `message` that is no longer MPI's to match; or its `data`, if it has been received.

    Its `status` then has the real count.
    """

    def __init__(self, message, status):
        self.message, self.status = message, status
        self.source, self.tag = status.source, status.tag

    def object_message(self):
        """mpi4py's message, unless it is no object. None is sent with a descriptor's length."""
        if self.data is not None:
            raise no_object(self.status.Get_elements(BYTE))
        return self.message


@cython.final
@cython.no_gc  # so it is not finalised along with a request that goes on
cdef class Channel:
    """It lasts as long as its communicator or any request. It may still be `duplicating`.

    No message below the `smallest` size takes a route.
    """

    def __init__(self, comm, Peers peers, duplicating=None):
        self.comm, self.peers, self.duplicating = comm, peers, duplicating
        self.queue, self.ranks, self.size, self.smallest = [], {}, -1, peers.smallest
        peers.context.owned[id(comm)] = comm

    def __del__(self):
        """To free a communicator is collective. Unless the program has, it goes with the context."""
        if self.is_freed or self.duplicating:
            del self.peers.context.owned[id(self.comm)]
        if self.is_freed:
            add_call(self.comm.free)

    def free(self):
        """The program has freed its communicator. This one goes with the last request."""
        self.is_freed = True
        if self.second is not None:
            self.second.free()

    def _ready(self):
        if self.duplicating is not None:
            self.duplicating.Wait()
        self.size = MPI.Intercomm(self.comm).remote_size if self.comm.is_inter else self.comm.size

    cdef Channel for_collectives(self):
        """Another, whose messages match no receive of the program. The first call is collective."""
        if self.second is None:
            self.second = Channel(self.comm.Dup(), self.peers)
            self.second._ready()
            self.second.smallest = self.smallest if self.peers.is_forced else BLOCK_BYTES
        return self.second

    cdef peer_of(self, rank):
        """A rank's number among the `peers`."""
        if (peer := self.ranks.get(rank)) is None:
            group = MPI.Intercomm(self.comm).remote_group if self.comm.is_inter else self.comm.group
            peer = self.ranks[rank] = group.Translate_ranks([rank], self.peers.group)[0]
            group.Free()
        return peer

    cdef check(self, rank, tag, bint receiving):
        """Raise what MPI would, before anything has left."""
        cdef int peer = rank, number = tag
        if not (0 <= peer < self.size or peer == PROC_NULL or (receiving and peer == ANY_SOURCE)):
            raise MPI.Exception(MPI.ERR_RANK)
        if not (0 <= number <= self.peers.most_tag or (receiving and number == ANY_TAG)):
            raise MPI.Exception(MPI.ERR_TAG)

    def protocol(self, Argument argument, Options options, dest):
        self.check(dest, 0, False)
        if dest == PROC_NULL:
            return PROTOCOLS[EAGER]
        peer = self.peer_of(<int>dest)
        return PROTOCOLS[routes.route_of(argument, options, self.peers, peer, True)]

    cdef depart(self, Argument argument, Options options, dest, tag, bint blocks=False):
        """Send a descriptor, pack the message, and return the request. None if it goes whole."""
        if argument.nbytes < self.smallest:
            return None
        self.check(dest, tag, False)
        cdef Departure leaving = routes.departure(
            argument, options, self.peers, self.peer_of(<int>dest), blocks
        )
        if leaving is None:
            return None
        memcpy(leaving.fields.key, <char *>self.peers.key, KEY_BYTES)
        leaving.fields.sender, leaving.fields.tag = self.peers.rank, tag
        request = Described(isend(self.comm, (descriptor_of(&leaving.fields), BYTE), dest, tag))
        try:
            leaving.fill()
        except BaseException:  # as from a signal handler, which must not cut the message short
            try:
                leaving.fill()
            except BaseException:
                leaving.fail()
            raise
        return request

    cdef Py_ssize_t find(self, int source, int tag) except -2:
        cdef Matched each
        cdef Py_ssize_t i
        for i, each in enumerate(self.queue):
            if source in (ANY_SOURCE, each.source) and tag in (ANY_TAG, each.tag):
                return i
        return -1

    cdef Matched take(self, source, tag):
        """The first in the queue that a receive matches, if any. The caller has the lock."""
        cdef Py_ssize_t i = self.find(source, tag) if self.queue else -1
        return None if i < 0 else self.queue.pop(i)

    cdef Matched match(self, source, tag, status):
        """Take the first that a receive matches out of MPI, if any. The caller has the lock."""
        message = improbe(self.comm, source, tag, status)
        return None if message is None else Matched(message, status)

    cdef reveal(self, Matched matched):
        cdef Fields fields
        if matched.data is None and matched.status.Get_count(BYTE) == DESCRIPTOR_BYTES:
            matched.message.Recv(data := bytearray(DESCRIPTOR_BYTES))
            matched.data = bytes(data)
            if read_descriptor(matched.data, self.peers.key, &fields):
                matched.status.Set_elements(BYTE, fields.nbytes)

    def probe(self, source, tag, status, bint waits, bint matches):
        """The first message that a receive would match, or None. It stays unless this `matches`."""
        cdef int64_t spins = 0
        cdef Matched found
        while True:
            with self.lock:
                found = self.first(source, tag, matches)
            if found is not None:
                break
            if not waits:
                return None
            pause(&spins)
        if status is not None:
            copy_status(found.status, status)
        progress(True)
        return found

    def first(self, source, tag, bint matches):
        cdef Py_ssize_t i = self.find(source, tag)
        cdef Matched found
        status = Status()
        if i >= 0:
            found = self.queue.pop(i) if matches else self.queue[i]
        elif matches:
            if (message := self.comm.improbe(source, tag, status)) is None:
                return None
            found = Matched(message, status)
        elif not self.comm.Iprobe(source, tag, status):
            return None
        elif status.Get_count(BYTE) != DESCRIPTOR_BYTES:
            return Matched(None, status)
        else:
            while message := self.comm.improbe(status.source, ANY_TAG, earlier := Status()):
                self.queue.append(Matched(message, earlier))
                if earlier.tag == status.tag:
                    break
            return self.first(source, tag, False)
        self.reveal(found)
        return found

    cdef Matched first_object(self, source, tag):
        """`first` for the receive of an object. Another message is refused, and stays."""
        cdef Matched found = self.first(source, tag, False)
        if found is None:
            return None
        found.object_message()
        return self.first(found.source, found.tag, True)

    def match_object(self, source, tag):
        """Wait for an object, and match it."""
        cdef int64_t spins = 0
        while True:
            with self.lock:
                if (found := self.first_object(source, tag)) is not None:
                    return found
            pause(&spins)

    def receiving_object(self, buf, source, tag):
        """mpi4py's `irecv`."""
        with self.lock:
            if (matched := self.first_object(source, tag)) is not None:
                return keeping(matched.message.irecv())
            memory = object_buffer(buf)
            request = Awaited(receive_object(self.comm, memory, source, tag))
        request.channel, request.memory = self, memory
        awaited[id(request)] = request
        return request

    cdef put_back(self, Fields *fields):
        """Queue the descriptor that the receive of an object has taken."""
        status = Status()
        status.source = [self.peer_of(rank) for rank in range(self.size)].index(fields.sender)
        status.tag = fields.tag
        status.Set_elements(BYTE, fields.nbytes)
        cdef Matched matched = Matched(None, status)
        matched.data = descriptor_of(fields)
        with self.lock:
            self.queue.insert(0, matched)


cpdef Channel channel_of(comm):
    cdef Channel channel = comm._channel
    if channel is None:
        raise MPI.Exception(MPI.ERR_COMM)
    if channel.size < 0:
        channel._ready()
    return channel


def refuse(bytes data):
    """What the unpickling of a descriptor calls. Its message stays for a later receive."""
    cdef Fields fields
    memcpy(&fields, <char *>data, min(<size_t>len(data), sizeof(Fields)))
    for request in list(awaited.values()):
        if data in bytes(request.memory[:DESCRIPTOR_BYTES]):
            del awaited[id(request)]
            (<Channel>request.channel).put_back(&fields)
            break
    raise no_object(fields.nbytes)


cdef no_object(nbytes):
    return TypeError(
        f"a buffer of {nbytes} bytes has come, not an object; it is left for Recv or Irecv"
    )
