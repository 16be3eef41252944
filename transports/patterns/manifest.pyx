"""Which rows leave this rank and how many come: all that `migrate` and `route` must agree on."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t

from convertor.messages.rows cimport Rows

from ..node.library cimport mpi
from ..node.pending cimport progress
from ..plans.reading cimport as_given
from .shipment cimport Parcel, new_parcel

import hashlib

import numpy as np
from mpi4py import MPI

from convertor.memory.array import contiguous
from convertor.messages.allocating import new_array
from convertor.messages.whole_numbers import checked_rows

from .forms import read_arrays

cnp.import_array()

cdef enum:
    # Up to so many ranks, an `Alltoall` of the counts is quicker than a message and a reduction.
    FEW_RANKS = 32
    FAILED = 0  # in place of a digest
    KEPT_DIGESTS = 256

cdef enum:  # what a rank tells another
    DIGEST, ROWS, ON_DEVICE, FIELDS

is_always_sparse = False  # so that tests reach on a few ranks what many do

cdef dict digests = {}  # by the call, and the `View` of each array's rows
cdef object name_of = "arrays[{}]".format


@cython.final
cdef class Manifest:
    """A `with` block reads the arguments, and at its end the ranks exchange their counts.

    Each count comes with a digest of its sender's call and dtypes. Only if those differ, or a block
    has failed, do the ranks go on to find out why. Then all raise, or empty ones adopt the dtypes.
    """

    def __cinit__(self, Asker asker not None):
        asker.wait_for_dispatched()
        self.asker = asker
        self.departures = []
        self.arrivals = []

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error is not None and not isinstance(error, Exception):
            return
        cdef int64_t digest = self.digest() if error is None else FAILED
        self.is_on_devices = error is None and self.sole_device() is not None
        is_few = self.asker.size <= FEW_RANKS and not is_always_sparse
        if not (self.tell_all(digest) if is_few else self.tell_peers(digest)):
            self.reconcile(error)
        progress(True)

    cpdef read(self, str call, tuple arrays, bint from_shapes):
        """Check the arrays of a `call`, which is given in words that all ranks must have alike.

        A plan is made `from_shapes`, as in a `Reading`.
        """
        self.call = call
        self.from_shapes = from_shapes
        if not (arrays and cnp.PyArray_Check(arrays[0])):
            _, arrays = read_arrays(arrays)
            if any([isinstance(each, (int, float, list)) for each in arrays]):
                raise TypeError("rows must come in arrays, not in lists; call numpy.array first")
        self.take(tuple([as_given(each) for each in arrays]))

    cpdef group(self, destinations, rows, bint drop, bint in_place):
        """Sort the rows by their destinations. Without this, none is sent."""
        device = self.sole_device()
        gpu = device if device is not None and device.flat else None
        rows = None if rows is None else checked_rows(rows, self.length)
        cdef int64_t count = self.length if rows is None else len(rows)
        self.grouping = Grouping(
            destinations, self.asker.size, "destinations", count, self.asker.rank, drop, in_place,
            rows, gpu,
        )
        for rank, rows in self.grouping.groups:
            self.departures.append(new_parcel(rank, rows, 0, len(rows)))

    cdef take(self, tuple arrays):
        cdef Py_ssize_t number
        cdef Rows rows
        self.arrays = arrays
        self.reading = Reading(arrays, name_of, self.from_shapes)
        self.rows = self.reading.rows()
        for number, rows in enumerate(self.rows):
            if rows is None:
                raise ValueError(f"arrays[{number}] needs 1 or more axes, got shape ()")
            if number and rows.length != self.length:
                raise ValueError(
                    f"arrays[0] has {self.length} rows, but arrays[{number}] has {rows.length}"
                )
            self.length = rows.length

    cdef sole_device(self):
        """The one that has all arrays, or None."""
        cdef list devices = self.reading.devices
        return devices[0] if devices.count(devices[0]) == len(devices) else None

    cdef int64_t digest(self) except 0:
        cdef tuple key = tuple([self.call] + [(<Rows>each).entry for each in self.rows])
        if (digest := digests.get(key)) is None:
            if len(digests) >= KEPT_DIGESTS:
                digests.clear()
            digest = digests[key] = digest_of(f"{self.call} {in_words(kinds_of(self.reading))}")
        return digest

    cdef bint tell_all(self, int64_t digest) except -1:
        """Exchange the counts, and say whether all ranks have this digest."""
        cdef int64_t told[FEW_RANKS][FIELDS]
        cdef int64_t heard[FEW_RANKS][FIELDS]
        cdef int rank, code, nbytes = sizeof(told[0])
        cdef bint are_alike = digest != FAILED
        cdef Parcel parcel
        for rank in range(self.asker.size):
            told[rank][<int>DIGEST] = digest
            told[rank][<int>ROWS] = 0
            told[rank][<int>ON_DEVICE] = self.is_on_devices
        for parcel in self.departures:
            told[parcel.rank][<int>ROWS] = parcel.count()
        with nogil:
            code = mpi.Alltoall(told, nbytes, mpi.BYTE, heard, nbytes, mpi.BYTE, self.asker.handle)
        if code:
            raise MPI.Exception(code)
        for rank in range(self.asker.size):
            are_alike &= heard[rank][<int>DIGEST] == digest
            self.is_on_devices &= heard[rank][<int>ON_DEVICE]
            self.add_arrival(rank, heard[rank][<int>ROWS])
        return are_alike

    cdef bint tell_peers(self, int64_t digest) except -1:
        """`tell_all`, with a message only for each rank that gets rows.

        One reduction tells each rank how many of those come, and the sum of all digests.
        """
        comm, tag = self.asker.comm, self.asker.context.next_exchange_tag()
        told, heard = np.zeros((self.asker.size, FIELDS), np.uint64), np.zeros(FIELDS, np.uint64)
        cdef Parcel parcel
        cdef list sends = [], counts = []
        told[:, DIGEST] = digest
        told[:, ON_DEVICE] = self.is_on_devices
        for parcel in self.departures:
            if parcel.rank == self.asker.rank:
                counts.append((parcel.rank, parcel.count()))
            else:
                told[parcel.rank, ROWS] = 1
                message = np.array([self.asker.rank, parcel.count()])
                sends.append(comm.Isend(message, parcel.rank, tag))
        comm.Reduce_scatter_block(told, heard)
        total, senders, on_devices = heard.tolist()
        self.is_on_devices = on_devices == self.asker.size
        for message in np.empty((senders, 2), np.int64):
            comm.Recv(message, MPI.ANY_SOURCE, tag)
            counts.append(tuple(message.tolist()))
        MPI.Request.Waitall(sends)
        for rank, count in sorted(counts):
            self.add_arrival(rank, count)
        return digest != FAILED and total == <uint64_t>digest * self.asker.size

    cdef add_arrival(self, int rank, int64_t count):
        if count:
            self.arrivals.append(new_parcel(rank, None, self.count, self.count + count))
            self.count += count

    cdef reconcile(self, failure):
        """Raise on all ranks, unless only those without rows differ from the others."""
        with self.asker.context.gathering() as gathering:
            if failure is not None:
                raise failure
            gathering.tells = self.call, kinds_of(self.reading), self.length
        rank = next((at for at, (_, _, length) in enumerate(gathering.told) if length), None)
        call, kinds, _ = gathering.told[rank or 0]
        own = kinds_of(self.reading)
        with self.asker.context.raise_on_all_ranks():
            if call != self.call:
                raise ValueError(f"the call is {self.call}, but on rank {rank or 0} it is {call}")
            if len(own) != len(kinds) or (self.length and own != kinds):
                raise ValueError(
                    f"the arrays' rows are {in_words(own)}, but on rank {rank or 0} they are "
                    f"{in_words(kinds)}"
                )
            if rank is not None and own != kinds:
                self.adopt(kinds)

    cdef adopt(self, list kinds):
        """Replace the arrays, which have no rows, with some of other dtypes and row shapes."""
        cdef list arrays = []
        for array, first, (dtype, shape) in zip(self.arrays, self.reading.pointers, kinds):
            if self.from_shapes:
                arrays.append(contiguous(first, (0, *shape), dtype))
            else:
                arrays.append(new_array(array, (0, *shape), dtype=dtype))
        self.take(tuple(arrays))


cpdef list kinds_of(Reading reading):
    """The dtype of each array, and the shape of its rows."""
    return [(array.dtype, array.shape[1:]) for array in reading.arrays()]


def in_words(kinds):
    return ", ".join([f"{dtype} of shape {shape}" for dtype, shape in kinds])


def digest_of(str text):
    """The same in every process. It is odd, so that no multiple of it wraps around to 0."""
    return 1 | int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
