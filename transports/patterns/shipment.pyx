"""Sends rows of some arrays to other ranks once, with no set-up that the ranks would share.

Both ends know the size of a parcel. A small one is one MPI message. All of those share a host
buffer, so that one launch packs them and one unpacks them. A large one has a message for each array.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc

from convertor.memcpy.module cimport Module
from convertor.memory.pointer cimport pointer_to
from convertor.memory.pool cimport scratch
from convertor.messages.parsing cimport joined
from convertor.messages.rows cimport FEW_ROWS, Rows, module_for_rows
from convertor.packing.packer cimport Packer, new_packer

from ..core.transfer cimport abandon
from ..node.library cimport Post, Status, mpi

from operator import itemgetter

import numpy as np
from mpi4py import MPI

from ..plans.mpi import LARGEST_FRAGMENT

cdef enum:
    SMALL_BYTES = FEW_ROWS
    DEVICE_BYTES = 1 << 20  # from here on, a GPU-aware MPI is given device memory (particles)
    OWN = -1  # the turn in which a rank unpacks its own rows. Those of a peer have its rank.

cdef int64_t largest_message = LARGEST_FRAGMENT


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Parcel:
    """The rows that go one way between two ranks, as one end numbers them. There is at least one."""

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
    """Its user calls `pack` and `post`, `test` until that says yes, and `unpack`.

    The last two may be called again if a signal handler's exception has cut them short.
    """

    def __dealloc__(self):
        PyMem_Free(self.messages)

    cdef pack(self, list sources, list sends, list targets, list receives):
        """Read the parcels that are sent. The arrays of both sides are given as `Rows`."""
        cdef list small_sends = [], small_receives = [], own = []
        cdef int64_t sent_bytes = row_bytes(sources), received_bytes = row_bytes(targets)
        cdef Parcel parcel
        self.sources = sources
        self.targets = targets
        self.sends = sends
        for parcel in receives:
            if parcel.count() * received_bytes <= SMALL_BYTES:
                small_receives.insert(0 if parcel.rank == self.asker.rank else len(receives), parcel)
            elif parcel.rank == self.asker.rank:
                own = large_regions(targets, parcel)
            else:
                for region in large_regions(targets, parcel):
                    if (buffer := self.message_of(region, parcel.rank, False)) is not None:
                        self.unpacks.append((parcel.rank, region, buffer))
        for parcel in sends:
            if parcel.count() * sent_bytes <= SMALL_BYTES:
                small_sends.insert(len(sends) if parcel.rank == self.asker.rank else 0, parcel)
            elif parcel.rank == self.asker.rank:
                for source, target in zip(large_regions(sources, parcel), own):
                    self.pack_own(source, target)
            else:
                for region in large_regions(sources, parcel):
                    if (buffer := self.message_of(region, parcel.rank, True)) is not None:
                        self.move(region, buffer, True)
        self.pack_small(small_sends, small_receives)
        if self.targets_repeat:
            self.unpacks.sort(key=itemgetter(0))

    cdef pack_small(self, list sends, list receives):
        """The buffer has the sends, this rank's own parcel and the receives, in that order."""
        cdef int64_t sent_bytes = row_bytes(self.sources), received_bytes = row_bytes(self.targets)
        cdef int64_t nbytes = 0, at = 0
        cdef Parcel parcel
        cdef Region region
        for parcel in sends:
            nbytes += parcel.count() * sent_bytes * (parcel.rank != self.asker.rank)
        for parcel in receives:
            nbytes += parcel.count() * received_bytes
        if not nbytes:
            return
        cdef Pointer buffer = staging(self.sources, self.targets, nbytes)
        self.buffers.append(buffer)
        self.move_small(self.sources, sends, buffer, True)
        for parcel in sends:
            if parcel.rank != self.asker.rank:
                self.add_message(buffer.address + at, parcel.count() * sent_bytes, parcel.rank, True)
                at += parcel.count() * sent_bytes
        if not self.targets_repeat:
            self.small_receives = receives
            self.arrived = buffer.shifted(at)
        for parcel in receives:
            nbytes = parcel.count() * received_bytes
            if parcel.rank != self.asker.rank:
                self.add_message(buffer.address + at, nbytes, parcel.rank, False)
            if not self.targets_repeat:
                at += nbytes
                continue
            turn = OWN if parcel.rank == self.asker.rank else parcel.rank
            for region in small_regions(self.targets, parcel):
                self.unpacks.append((turn, region, buffer.shifted(at)))
                at += region._program.size

    cdef move_small(self, list arrays, list parcels, Pointer packed, bint packing):
        """Pack or unpack parcels that lie one after another, each with one array after another."""
        cdef Module module = module_for_rows()
        cdef list regions = []  # that wait to be moved together, and end where the next begins
        cdef int64_t start, stop, at = 0
        cdef Parcel parcel
        cdef Rows array
        cdef int part
        for parcel in parcels:
            for array in arrays:
                for part in range(2 if array.entry.program.size else 0):
                    listed = None if part else parcel.listed
                    start = parcel.first if part else parcel.start
                    stop = parcel.end if part else parcel.stop
                    if start == stop:
                        continue
                    if regions and (<Region>regions[0])._first.device is not array.first.device:
                        self.move_joined(regions, packed, at, packing)
                    if regions or not array.move_few(module, listed, start, stop, packed.address + at, packing):
                        regions.append(array.take_few(listed, start, stop))
                    at += (stop - start) * array.entry.program.size
        if regions:
            self.move_joined(regions, packed, at, packing)

    cdef move_joined(self, list regions, Pointer packed, int64_t end, bint packing):
        """Move regions of one memory whose bytes `end` so far after `packed`, and forget them."""
        cdef Region whole = concatenated(regions)
        self.move(whole, packed.shifted(end - whole._program.size), packing)
        regions.clear()

    cdef pack_own(self, Region source, Region target):
        """One array's part of a large parcel that stays on this rank."""
        cdef Pointer buffer = target._first
        if self.sides_overlap or self.operation is not None or not target._program.contiguous:
            buffer = scratch(source._first.device, source._program.size)
            self.unpacks.append((OWN, target, buffer))
        cdef Packer packer = new_packer(source, False, None)
        stream = None if self.streams is None else self.streams[buffer.device]
        packer.run(packer.move(buffer, 0, packer.nbytes, True, stream))

    cdef Pointer message_of(self, Region region, int rank, bint is_sent):
        """Add that of one array's part of a large parcel. The result is its buffer, if it needs one."""
        cdef int64_t nbytes = region._program.size
        cdef Pointer buffer = None
        device = region._first.device
        is_staged = self.sides_overlap or not (is_sent or self.operation is None)
        if device is None and region._program.contiguous and not is_staged:
            region._first.check(not is_sent)
        elif device is None:
            buffer = scratch(None, nbytes)
        elif nbytes < DEVICE_BYTES or not self.options.reads(device):
            buffer = device.pinned(nbytes)
        elif self.asker.context.node.ipc_has_failed(rank):
            buffer = device.pinned(nbytes)
        else:
            buffer = device.scratch(nbytes)
        cdef Pointer first = region._first if buffer is None else buffer
        self.buffers.append(first)
        self.add_message(first.address, nbytes, rank, is_sent)
        self.has_large = True
        return buffer

    cdef add_message(self, int64_t address, int64_t nbytes, int rank, bint is_sent):
        cdef int64_t length
        cdef void *longer
        while nbytes:
            if (longer := PyMem_Realloc(self.messages, (self.count + 1) * sizeof(Message))) == NULL:
                raise MemoryError
            length = min(nbytes, largest_message)
            self.messages = <Message *>longer
            self.messages[self.count] = Message(address, length, rank, is_sent, False, 0)
            self.count += 1
            address += length
            nbytes -= length

    cdef move(self, Region region, Pointer packed, bint packing, operation=None):
        """Pack a region for MPI, or unpack it. On a device, only a stream waits for an unpack."""
        cdef Packer packer = new_packer(region, not packing, operation)
        device = region._first.device
        stream = None if self.streams is None else self.streams[device]
        move = packer.move(packed, 0, packer.nbytes, packing, stream)
        move.watched = move.blocking = packing or device is None
        started = packer.start(move)
        if packing or device is None:
            started.wait()

    cdef post(self):
        cdef int code
        if self.has_large:
            with nogil:
                code = self.post_messages()
        else:
            code = self.post_messages()
        if code:
            raise MPI.Exception(code)

    cdef int post_messages(self) noexcept nogil:
        cdef Message *message
        cdef Post post
        cdef int code
        while self.posted < self.count:
            message = self.messages + self.posted
            post = mpi.Isend if message.is_sent else mpi.Irecv
            code = post(
                <void *>message.address, message.nbytes, mpi.BYTE, message.rank, self.tag,
                self.asker.handle, &message.request,
            )
            if code:
                return code
            message.is_active = True
            self.posted += 1
        return 0

    cdef bint test(self) except -1:
        cdef bint are_complete
        cdef int code
        if self.has_large:
            with nogil:
                code = self.test_messages(&are_complete)
        else:
            code = self.test_messages(&are_complete)
        if code:
            raise MPI.Exception(code)
        return are_complete

    cdef int test_messages(self, bint *are_complete) noexcept nogil:
        cdef Message *message
        cdef Status status
        cdef Py_ssize_t i
        cdef int code, is_complete
        are_complete[0] = False
        for i in range(self.posted):
            message = self.messages + i
            if message.is_active:
                code = mpi.Test(&message.request, &is_complete, &status)
                message.is_active = not (code or is_complete)
                if code or not is_complete:
                    return code
        are_complete[0] = True
        return 0

    cdef unpack(self):
        cdef Region region
        cdef Py_ssize_t i
        for parcel in self.sends if self.zeroes_sends else ():
            for region in large_regions(self.sources, parcel):
                self.move(region, pointer_to(np.zeros(region._program.size, np.uint8)), False)
        self.zeroes_sends = False
        if self.arrived is not None:
            self.move_small(self.targets, self.small_receives, self.arrived, False)
        for i in range(len(self.unpacks)):
            if self.unpacks[i] is not None:
                _, region, packed = <tuple>self.unpacks[i]
                self.move(region, packed, False, self.operation)
                self.unpacks[i] = None

    cdef abandon(self, bint cancels):
        """Leave the messages to the pending work. Unless it `cancels` them, peers can finish."""
        cdef Message message
        cdef Py_ssize_t posted = self.posted
        self.count = self.posted = 0
        for message in self.messages[:posted]:
            if message.is_active:
                request = MPI.Request.fromhandle(message.request)
                if cancels and not message.is_sent:
                    request.Cancel()
                abandon(request, (self.asker, self.buffers))


cdef Shipment new_shipment(Asker asker, Options options, int tag):
    cdef Shipment shipment = Shipment.__new__(Shipment)
    shipment.asker = asker
    shipment.options = options
    shipment.tag = tag
    shipment.unpacks = []
    shipment.buffers = []
    return shipment


cdef int64_t row_bytes(list arrays) noexcept:
    cdef int64_t nbytes = 0
    for each in arrays:
        nbytes += (<Rows>each).entry.program.size
    return nbytes


cdef list small_regions(list arrays, Parcel parcel):
    """The region of each array that has any bytes, for a parcel that is only listed or consecutive."""
    start, stop = (parcel.first, parcel.end) if parcel.listed is None else (parcel.start, parcel.stop)
    return [
        (<Rows>array).take_few(parcel.listed, start, stop)
        for array in arrays
        if (<Rows>array).entry.program.size
    ]


cdef list large_regions(list arrays, Parcel parcel):
    """A parcel's region in each array that has any bytes."""
    cdef list found = []
    cdef Rows array
    for array in arrays:
        if array.entry.program.size:
            parts = []
            if parcel.start < parcel.stop:
                parts.append(array.take(parcel.listed, parcel.start, parcel.stop))
            if parcel.first < parcel.end:
                parts.append(array.take(None, parcel.first, parcel.end))
            found.append(concatenated(parts))
    return found


cdef Region concatenated(list regions):
    return regions[0] if len(regions) == 1 else joined(tuple(regions))


cdef Pointer staging(list sources, list targets, int64_t nbytes):
    """Host memory that the arrays' devices reach. OpenCL copies to any, but a GPU needs its own."""
    chosen = None
    for each in sources + targets:
        device = (<Rows>each).first.device
        if device is not None and (chosen is None or device.flat):
            chosen = device
    return scratch(None, nbytes) if chosen is None else chosen.pinned(nbytes)
