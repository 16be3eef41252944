cimport cython
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer
from convertor.messages.region cimport Region
from convertor.messages.rows cimport Rows

from .asking cimport Asker
from .posting cimport Posting


@cython.final
@cython.no_gc
cdef class Parcel:
    cdef readonly int rank  # of the peer
    cdef object listed  # a list of rows, or None
    cdef int64_t start, stop  # its entries that belong to the parcel
    cdef int64_t first, end  # of the consecutive rows that follow those

    cdef inline int64_t count(self) noexcept:
        return self.stop - self.start + self.end - self.first


cdef enum Way:  # of a move. The host waits for a device only before MPI reads the bytes.
    FOR_MPI
    FOR_THIS_RANK
    FROM_BUFFER


@cython.final
cdef class Shipment:
    cdef Asker asker
    cdef Posting posting

    # Its maker may set these.
    cdef object connected  # if every rank has all arrays on a device, the result of `connected`
    cdef bint waits  # for a device to unpack, which costs the host less than leaving an event
    cdef dict streams  # by device, or None for the current ones
    cdef object operation  # the name of that of the receives, or None
    cdef bint sides_overlap  # so all sends must be packed before anything is written
    cdef bint targets_repeat  # or have an operation, so they are unpacked one by one, in turn
    cdef bint zeroes_sends

    cdef list sources, targets  # the arrays of each side, as `Rows`
    cdef list sends  # all parcels
    cdef list unpacks  # each its turn; and the arrays, parcels and bytes of a `move`, or a request
    cdef list freight  # the large parcels for `connected`, and whether each is sent
    cdef list requests  # of those that have been posted, in that order

    cdef pack(self, list sources, list sends, list targets, list receives)
    cdef post(self)
    cdef bint finish(self) except -1
    cdef bint has_sent(self) except -1
    cdef abandon(self, bint cancels)

    cdef pack_small(self, list sends, list receives)
    cdef pack_own(self, Rows source, Parcel sent, Rows target, Parcel received)
    cdef Pointer in_place(self, Rows array, Parcel parcel, bint is_sent)
    cdef Pointer message_of(self, Rows array, Parcel parcel, bint is_sent)
    cdef post_freight(self, Parcel parcel, bint is_sent)
    cdef stream_of(self, Region region)
    cdef move(self, list arrays, list parcels, Pointer packed, Way way)
    cdef move_joined(self, list regions, Pointer packed, int64_t end, Way way)
    cdef zero_sends(self)


cdef Parcel new_parcel(int rank, rows, int64_t start, int64_t stop)
cdef Shipment new_shipment(Asker asker, int tag)
