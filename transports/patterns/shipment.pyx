"""Sends rows of some arrays to other ranks once, with no set-up that the ranks would share.

Both ends know the size of a parcel. A small one is one MPI message. All of those share a host
buffer, so that one launch packs them and one unpacks them. A large one has a message for each
array. Between devices it is *freight* instead: one message of `connect`, whose protocols spare it
the way through the host.
"""

cimport cython

from convertor.memory.pointer cimport pointer_to
from convertor.memory.pool cimport scratch
from convertor.messages.parsing cimport joined
from convertor.messages.rows cimport module_for_rows
from convertor.moves.move cimport Module, Move, RowMove
from convertor.packing.packer cimport Packer, new_packer

from operator import itemgetter

import numpy as np

from convertor import pack

from ..core.waits import Testall

cdef enum:
    SMALL_BYTES = 64 << 10
    SMALL_DEVICE_BYTES = 512 << 10  # up to here, `connect` has no protocol for them
    OWN = -1  # the turn in which a rank unpacks its own rows. Those of a peer have its rank.


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Parcel:
    """The one or more rows that go one way between two ranks, as one end numbers them."""

    @property
    def rows(self):
        """As indices for `take`, unless it has both listed and consecutive ones."""
        return range(self.first, self.end) if self.listed is None else self.listed


cdef Parcel new_parcel(int rank, rows, int64_t start, int64_t stop):
    """Some entries of a list; or of a range from 0, for which None may stand."""
    cdef Parcel parcel = Parcel.__new__(Parcel)
    parcel.rank = rank
    if rows is None or type(rows) is range:
        parcel.first = start
        parcel.end = stop
    else:
        parcel.listed = rows
        parcel.start = start
        parcel.stop = stop
    return parcel


@cython.final
cdef class Shipment:
    """Its user calls `pack` and `post`, and then `finish` until that says yes.

    The last two may be called again if a signal handler's exception has cut them short.
    """

    cdef pack(self, list sources, list sends, list targets, list receives):
        """Read the parcels that are sent. The arrays of both sides are given as `Rows`."""
        cdef list small_sends = [], small_receives = []
        cdef Parcel parcel, own = None
        cdef Pointer buffer
        cdef int64_t small_bytes = SMALL_BYTES if self.connected is None else SMALL_DEVICE_BYTES
        self.sources = sources
        self.targets = targets
        self.sends = sends
        for parcel in receives:
            is_own = parcel.rank == self.asker.rank
            if bytes_of(targets, parcel) <= small_bytes:
                small_receives.insert(0 if is_own else len(receives), parcel)
            elif is_own:
                own = parcel
            elif self.connected is not None:
                self.freight.append((parcel, False))
            else:
                for array in targets:
                    if (buffer := self.message_of(array, parcel, False)) is not None:
                        self.unpacks.append((parcel.rank, [array], [parcel], buffer))
        for parcel in sends:
            is_own = parcel.rank == self.asker.rank
            if bytes_of(sources, parcel) <= small_bytes:
                small_sends.insert(len(sends) if is_own else 0, parcel)
            elif is_own:
                for source, target in zip(sources, targets):
                    self.pack_own(source, parcel, target, own)
            elif self.connected is not None:
                self.freight.insert(0, (parcel, True))
            else:
                for array in sources:
                    if (buffer := self.message_of(array, parcel, True)) is not None:
                        self.move([array], [parcel], buffer, FOR_MPI)
        self.pack_small(small_sends, small_receives)

    cdef pack_small(self, list sends, list receives):
        """The buffer has the sends, this rank's own parcel and the receives, in that order."""
        cdef int64_t nbytes = 0, at = 0
        cdef Parcel parcel
        for parcel in sends:
            nbytes += bytes_of(self.sources, parcel) * (parcel.rank != self.asker.rank)
        for parcel in receives:
            nbytes += bytes_of(self.targets, parcel)
        if not nbytes:
            return
        cdef Pointer buffer = staging(self.sources + self.targets, nbytes)
        self.posting.kept.append(buffer)
        self.move(self.sources, sends, buffer, FOR_MPI)
        for parcel in sends:
            if parcel.rank != self.asker.rank:
                nbytes = bytes_of(self.sources, parcel)
                self.posting.add(buffer.address + at, nbytes, parcel.rank, True)
                at += nbytes
        if not self.targets_repeat:
            self.unpacks.append((OWN, self.targets, receives, buffer.shifted(at)))
        for parcel in receives:
            is_own = parcel.rank == self.asker.rank
            if not is_own:
                nbytes = bytes_of(self.targets, parcel)
                self.posting.add(buffer.address + at, nbytes, parcel.rank, False)
            for array in self.targets:
                if self.targets_repeat:
                    turn = OWN if is_own else parcel.rank
                    self.unpacks.append((turn, [array], [parcel], buffer.shifted(at)))
                at += parcel.count() * (<Rows>array).entry.program.size

    cdef pack_own(self, Rows source, Parcel sent, Rows target, Parcel received):
        """One array's part of a large parcel that stays on this rank."""
        cdef Pointer buffer = None if self.zeroes_sends else self.in_place(source, sent, True)
        if buffer is not None:
            self.unpacks.append((OWN, [target], [received], buffer))
            return
        buffer = self.in_place(target, received, False)
        if buffer is None:
            buffer = scratch(source.first.device, sent.count() * source.entry.program.size)
            self.unpacks.append((OWN, [target], [received], buffer))
        self.move([source], [sent], buffer, FOR_THIS_RANK)

    cdef Pointer in_place(self, Rows array, Parcel parcel, bint is_sent):
        """The first byte of a parcel's rows, if those need no packing or unpacking."""
        if parcel.listed is not None or self.sides_overlap:
            return None
        return array.block(parcel.first) if is_sent or self.operation is None else None

    cdef Pointer message_of(self, Rows array, Parcel parcel, bint is_sent):
        """Add the message for one array of a large parcel, and return its buffer if it has one."""
        cdef int64_t nbytes = parcel.count() * array.entry.program.size
        device = array.first.device
        cdef Pointer first = self.in_place(array, parcel, is_sent) if device is None else None
        cdef Pointer buffer = None
        if first is not None:
            first.check(not is_sent)
        elif device is None:
            first = buffer = scratch(None, nbytes)
        else:
            first = buffer = device.pinned(nbytes)
        self.posting.kept.append(first)
        self.posting.add(first.address, nbytes, parcel.rank, is_sent)
        return buffer

    cdef move(self, list arrays, list parcels, Pointer packed, Way way):
        """Pack or unpack parcels that lie one after another, each with one array after another."""
        cdef bint packing = way != FROM_BUFFER
        cdef Module module = module_for_rows() if packing or self.operation is None else None
        cdef list regions = []  # that wait to be moved together, and end where the next begins
        cdef int64_t start, stop, at = 0
        cdef RowMove move
        cdef Parcel parcel
        cdef Rows array
        cdef int part
        move.packing = packing
        move.may_repeat = self.targets_repeat and not packing
        packed.check(packing)
        for parcel in parcels:
            for array in arrays:
                for part in range(2 if array.entry.program.size else 0):
                    listed = None if part else parcel.listed
                    start = parcel.first if part else parcel.start
                    stop = parcel.end if part else parcel.stop
                    if start == stop:
                        continue
                    if regions and device_of(regions[0]) is not array.first.device:
                        self.move_joined(regions, packed, at, way)
                    move.packed = packed.address + at
                    if regions or not array.move(module, listed, start, stop, &move):
                        regions.append(array.take(listed, start, stop))
                    at += (stop - start) * array.entry.program.size
        if regions:
            self.move_joined(regions, packed, at, way)

    cdef move_joined(self, list regions, Pointer packed, int64_t end, Way way):
        """Move regions of one memory whose bytes `end` so far after `packed`, and forget them."""
        cdef Region whole = concatenated(regions)
        cdef bint packing = way != FROM_BUFFER
        cdef Packer packer = new_packer(whole, not packing, None if packing else self.operation)
        cdef Pointer first = packed.shifted(end - packer.nbytes)
        cdef Move move = packer.move(first, 0, packer.nbytes, packing, self.stream_of(whole))
        cdef bint waits = way == FOR_MPI or (way == FROM_BUFFER and self.waits)
        waits |= device_of(whole) is None
        move.watched = move.blocking = waits
        started = packer.start(move)
        if waits:
            started.wait()
        regions.clear()

    cdef post(self):
        self.posting.post()
        for parcel, is_sent in self.freight[len(self.requests) :] if self.freight else ():
            self.post_freight(parcel, is_sent)
        if self.targets_repeat:
            self.unpacks.sort(key=itemgetter(0))

    cdef post_freight(self, Parcel parcel, bint is_sent):
        """The sends come first, so each has been packed before a receive can write."""
        cdef list parts = []
        cdef Rows array
        for array in self.sources if is_sent else self.targets:
            if array.entry.program.size and parcel.start < parcel.stop:
                parts.append(array.take(parcel.listed, parcel.start, parcel.stop))
            if array.entry.program.size and parcel.first < parcel.end:
                parts.append(array.take(None, parcel.first, parcel.end))
        cdef Region region = concatenated(parts)
        envelope, stream = (parcel.rank, self.posting.tag), self.stream_of(region)
        if not is_sent:
            request = self.connected.Irecv(region, *envelope, op=self.operation, stream=stream)
            self.unpacks.append((parcel.rank, request))
        else:
            is_changed = region._program.contiguous and (self.sides_overlap or self.zeroes_sends)
            message = pack(region, None, stream) if is_changed else region  # while MPI reads it
            request = self.connected.Isend(message, *envelope, stream=stream)
        self.requests.append(request)

    cdef stream_of(self, Region region):
        return None if self.streams is None else self.streams[device_of(region)]

    cdef bint finish(self) except -1:
        """Unpack in turn what has come, and say whether all is done."""
        cdef Py_ssize_t i
        cdef tuple unpack
        if not self.posting.test():
            return False
        if self.zeroes_sends:
            self.zero_sends()
        for i in range(len(self.unpacks)):
            if (unpack := self.unpacks[i]) is None:
                continue
            if len(unpack) > 2:
                self.move(unpack[1], unpack[2], unpack[3], FROM_BUFFER)
            elif not unpack[1].Test():
                return False
            self.unpacks[i] = None
        return not self.requests or self.has_sent()

    cdef bint has_sent(self) except -1:
        """Whether no peer needs this rank any longer."""
        sends = [request for request, (_, is_sent) in zip(self.requests, self.freight) if is_sent]
        return self.posting.test() and Testall(sends)

    cdef zero_sends(self):
        """By way of a shipment that has no operation, and only unpacks."""
        cdef Shipment zeros = new_shipment(self.asker, self.posting.tag)
        zeros.streams = self.streams
        zeros.targets_repeat = True
        for parcel in self.sends:
            packed = pointer_to(np.zeros(bytes_of(self.sources, parcel), np.uint8))
            zeros.move(self.sources, [parcel], packed, FROM_BUFFER)
        self.zeroes_sends = False

    cdef abandon(self, bint cancels):
        """See `Posting.abandon`. A request of `connect` goes on by itself when it is dropped."""
        self.posting.abandon(cancels)
        for request, (_, is_sent) in zip(self.requests, self.freight):
            if request and cancels and not is_sent:
                request.Cancel()
        self.requests = []
        self.unpacks = []


cdef Shipment new_shipment(Asker asker, int tag):
    cdef Shipment shipment = Shipment.__new__(Shipment)
    shipment.asker = asker
    shipment.posting = Posting.__new__(Posting)
    shipment.posting.comm = asker.handle
    shipment.posting.tag = tag
    shipment.posting.kept = [asker]
    shipment.unpacks = []
    shipment.freight = []
    shipment.requests = []
    return shipment


cdef int64_t bytes_of(list arrays, Parcel parcel) noexcept:
    cdef int64_t row_bytes = 0
    for each in arrays:
        row_bytes += (<Rows>each).entry.program.size
    return parcel.count() * row_bytes


cdef Region concatenated(list regions):
    return regions[0] if len(regions) == 1 else joined(tuple(regions))


cdef inline device_of(Region region):
    return region._first.device


cdef Pointer staging(list arrays, int64_t nbytes):
    """Host memory that the arrays' devices reach. OpenCL copies to any, but a GPU needs its own."""
    chosen = None
    for each in arrays:
        device = (<Rows>each).first.device
        if device is not None and (chosen is None or device.flat):
            chosen = device
    return scratch(None, nbytes) if chosen is None else chosen.pinned(nbytes)
