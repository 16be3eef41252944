"""The route for all else: fragments in host memory, each posted as soon as it is packed.

They follow an empty request to send, with a tag of their own. All are synchronous sends, so the
sender learns when the receiver has begun, and how many have not been received.
"""

cimport cython
from cpython.time cimport monotonic
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer, host_bytes
from convertor.memory.pool cimport scratch

from ..node.pending cimport add, sweep
from .payload cimport PIPELINED, absorb, start_pack, suits_fragments, unpacks_from

from mpi4py import MPI

from ..node.keepers import Keeper, keepers
from .payload import Failed
from .peers import by_key

MOST_BYTES = 256 << 20  # that are unreceived, unless they are one message
MOST_MESSAGES = 18  # for one peer: libfabric's tcp stalls at 64, and the program needs its share

cdef enum:
    MOST_FRAGMENTS = 8
    WINDOW = 2  # posted receives. With more, TCP interleaves the fragments and all come late.
    LARGEST_FRAGMENT = 1 << 30  # MPI 3 counts in 32 bits

# A link of a gigabit moves a fragment in this time, so a receiver that takes longer has left MPI.
cdef double PATIENCE_SECONDS = 2e-3, BYTE_SECONDS = 1e-8

cdef object BYTE = MPI.BYTE, test = MPI.Request.Test
cdef dict under_way = {}  # the size of each message that has not been received, by its identity


@cython.final
cdef class Posting(Departure):
    """Its `requests` have been posted, and so many are `complete`. A device has all its `packs`."""

    cdef Peers peers
    cdef object peer
    cdef Pointer buffer
    cdef list packs, requests
    cdef int64_t count, complete
    cdef double began

    cdef start(self, int64_t number):
        cdef int64_t start = number * self.fields.fragment
        nbytes = min(self.fields.fragment, self.fields.nbytes - start)
        return start_pack(self.argument, self.buffer.shifted(start), start, nbytes)

    cdef post(self, int64_t start, int64_t nbytes):
        fragment = host_bytes(self.buffer.shifted(start), nbytes), BYTE
        self.requests.append(self.peers.comm.Issend(fragment, self.peer, self.fields.place))
        self.peers.add_unreceived(self.peer, 1)

    cdef fill(self):
        cdef int64_t number, start
        if not self.requests:
            self.post(0, 0)
        for number in range(len(self.requests) - 1, self.count - 1):
            (self.packs[number] if self.packs else self.start(number)).wait()
            start = number * self.fields.fragment
            self.post(start, min(self.fields.fragment, self.fields.nbytes - start))
            self.is_received()
        self.leave()

    cdef fail(self):
        while len(self.requests) < self.count:
            self.post(0, 0)
        self.leave()

    cdef leave(self):
        self.argument = self.packs = None
        self.deadline = monotonic() + (monotonic() - self.began) / 8
        under_way[id(self)] = self.fields.nbytes
        add(self)

    cpdef bint advance(self) except -1:
        if not self.is_received():
            return False
        under_way.pop(id(self), None)
        return True

    cdef bint is_received(self) except -1:
        while self.complete < len(self.requests) and test(self.requests[self.complete]):
            self.complete += 1
            self.peers.add_unreceived(self.peer, -1)
            self.deadline = monotonic() + PATIENCE_SECONDS + BYTE_SECONDS * self.fields.fragment
        return self.complete == self.count


cdef Departure departure(Argument argument, Peers peers, peer, bint is_whole):
    """None if there is no room. One that `is_whole` has as few fragments as MPI allows."""
    cdef Posting posting = Posting.__new__(Posting)
    cdef int64_t nbytes = argument.nbytes
    cdef int64_t share = nbytes if is_whole else (nbytes // MOST_FRAGMENTS + 4096) & -4096
    sweep(len(under_way) > 0)
    cdef int64_t waiting = sum(under_way.copy().values())
    cdef int64_t fragment = min(max(peers.fragment_bytes, share), LARGEST_FRAGMENT)
    posting.count = 1 + (nbytes + fragment - 1) // fragment
    if waiting and waiting + nbytes > MOST_BYTES:
        return None
    if peers.unreceived.get(peer, 0) + posting.count > MOST_MESSAGES:
        return None
    device = argument.packer.region._first.device
    posting.buffer = scratch(None, nbytes) if device is None else device.pinned(nbytes)
    posting.fields.route, posting.fields.nbytes = PIPELINED, nbytes
    posting.fields.place, posting.fields.fragment = next(peers.tags) % peers.most_tag, fragment
    posting.argument, posting.peers, posting.peer, posting.requests = argument, peers, peer, []
    posting.began = monotonic()
    if device is not None:
        posting.packs = [posting.start(number) for number in range(posting.count - 1)]
    return posting


@cython.final
cdef class Gathering(Arrival):
    """A request and a buffer for the empty message and each fragment. So many are `done`."""

    cdef Peers peers
    cdef Pointer buffer
    cdef list fragments
    cdef int64_t done, count
    cdef bint in_place, has_failed
    cdef object status

    cdef bint advance(self, Argument argument) except -1:
        cdef int64_t start, nbytes
        cdef Pointer source
        while self.done < self.count:
            while len(self.fragments) < min(self.done + WINDOW, self.count):
                self.post(len(self.fragments) - 1)
            request, source = self.fragments[self.done]
            if request and not test(request, self.status):
                return False
            start = (self.done - 1) * self.fields.fragment
            nbytes = min(self.fields.fragment, self.fields.nbytes - start)
            self.has_failed |= self.done and not self.status.Get_count(BYTE)
            if self.done and argument is not None and not self.has_failed:
                self.deliver(argument, source, start, nbytes)
            self.done += 1
        if self.has_failed:
            raise Failed
        return True

    cdef post(self, int64_t number):
        cdef int64_t start = max(0, number) * self.fields.fragment
        cdef Pointer place = self.buffer.shifted(start)
        nbytes = min(self.fields.fragment, self.fields.nbytes - start) * (number >= 0)
        fragment = host_bytes(place, nbytes), BYTE
        request = self.peers.comm.Irecv(fragment, self.fields.sender, self.fields.place)
        self.fragments.append((request, place))

    cdef deliver(self, Argument argument, Pointer source, int64_t start, int64_t nbytes):
        if source.owner is not argument.buffer.owner:
            absorb(argument, source, start, nbytes, unpacks_from(argument, None))
        elif argument.staged and self.in_place:
            argument.move(start, start + nbytes, False)
        elif argument.staged:
            argument.arrived = start + nbytes


cdef Arrival arrival(Fields *fields, Peers peers, Argument argument):
    cdef Gathering gathering = Gathering.__new__(Gathering)
    if argument is not None and (argument.staged or argument.packer.region._program.contiguous):
        gathering.buffer = argument.buffer
        gathering.in_place = argument.packer.accumulator is None and (
            argument.packer.region._first.device is not None or suits_fragments(argument)
        )
    else:
        gathering.buffer = scratch(None, fields.nbytes)
    gathering.fields, gathering.peers, gathering.status = fields[0], peers, MPI.Status()
    gathering.fragments = peers.early.pop((fields.sender, fields.place), [])
    gathering.count = 1 + (fields.nbytes + fields.fragment - 1) // fields.fragment
    return gathering


class Fragments(Keeper):
    def is_needed_by_peer(self):
        """Whether a fragment is still on its way, to this rank or from it."""
        have_come = [peers.take_early() for peers in list(by_key.values())]
        sweep(True)
        return bool(under_way) or not all(have_come)


keeper = Fragments()
keepers.append(keeper)
