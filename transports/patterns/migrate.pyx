"""`migrate`: rows that move to other ranks, as particles do."""

cimport cython
cimport numpy as cnp
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport int64_t

from convertor.messages.rows cimport Rows

from ..node.waiting cimport pause
from ..plans.reading cimport Reading
from .asking cimport Asker, asker_of, connected, options_of
from .manifest cimport Manifest
from .shipment cimport Parcel, Shipment, new_parcel, new_shipment

from convertor import copy
from convertor.messages.allocating import allocator_of, new_array

from ..node.context import MIGRATION_TAG

cnp.import_array()

cdef enum:
    # A new store has room for an eighth more rows, and for some at least.
    SPARE_SHARE = 8
    LEAST_SPARE = 64
    # A result leaves an array that is so many times too long for it, and by more than a few rows.
    MOST_SLACK = 4
    FEW_ROWS = 4096


def migrate(comm, destinations, *arrays, overwrite=False, drop=False):
    """Send row k of every array to rank `destinations[k]`, and return this rank's rows after that.

    The results are new arrays, in order of source rank and then of row. With `overwrite`, the
    arrays may be destroyed: only rows that move are copied, and the order of the results' rows is
    unspecified. With `drop`, a negative destination drops its row. The call is collective.
    """
    cdef Asker asker = asker_of(comm)
    cdef Manifest manifest = Manifest.__new__(Manifest, asker)
    with manifest:
        manifest.read("migrate", arrays, False)
        manifest.group(destinations, None, drop, overwrite)
        for array in manifest.arrays:
            if not cnp.PyArray_Check(array):
                allocator_of(array)  # which refuses an unknown library
    cdef Shipment shipment = new_shipment(asker, MIGRATION_TAG)
    shipment.waits = True
    if manifest.is_on_devices:
        shipment.connected = connected(asker, options_of(comm))
    if manifest.grouping.in_place:
        return in_place(manifest, shipment)
    results = tuple([new_array(a, (manifest.count, *a.shape[1:])) for a in manifest.arrays])
    shipment.pack(manifest.rows, manifest.departures, Reading(results).rows(), manifest.arrivals)
    deliver(shipment)
    return results


cdef deliver(Shipment shipment):
    cdef int64_t polls = 0
    try:
        shipment.post()
        while not shipment.finish():
            pause(&polls)
    except BaseException:
        shipment.abandon(False)
        raise


cdef tuple in_place(Manifest manifest, Shipment shipment):
    """The rows that arrive fill the leavers' holes, and then go behind the last row.

    If holes are left, the last rows that stay fill them. Some of those holes may lie beyond the new
    end, where a row does no harm. So nobody need know how many do, which only a GPU could tell.
    """
    holes = manifest.grouping.leavers
    cdef int64_t length = manifest.length, leaving = len(holes), coming = manifest.count
    cdef int64_t count = length - leaving + coming
    cdef int64_t moved = min(leaving - coming, length - leaving)  # from the end into holes
    cdef list sends = manifest.departures, receives = []
    cdef Parcel arrival, parcel
    for arrival in manifest.arrivals:
        if leaving == length:  # so the holes are consecutive, and need not be listed
            receives.append(arrival)
            continue
        start, stop = arrival.first, arrival.end
        parcel = new_parcel(arrival.rank, holes, min(start, leaving), min(stop, leaving))
        parcel.first = length + max(start - leaving, 0)
        parcel.end = length + max(stop - leaving, 0)
        receives.append(parcel)
    if moved > 0:
        fillers = manifest.grouping.last_stayers(moved)
        sends.append(new_parcel(manifest.asker.rank, fillers, 0, moved))
        receives.append(new_parcel(manifest.asker.rank, holes, coming, coming + moved))

    cdef Reading reading = manifest.reading
    cdef list stores = [], targets = [], results = []
    cdef Py_ssize_t i
    cdef Store store
    unsafe = reading.tangled or ()
    if reading.overlaps:
        unsafe = {*unsafe, *[number for number, _, _ in reading.overlaps]}
    for i in range(reading.count):
        store = store_for(manifest.arrays[i], manifest.rows[i], max(length, count), i in unsafe)
        stores.append(store)
        targets.append(manifest.rows[i] if store is None else store.rows)
    shipment.sides_overlap = True
    shipment.pack(manifest.rows, sends, targets, receives)
    deliver(shipment)
    for array, store in zip(manifest.arrays, stores):
        result = array[:count] if store is None else store.result(array, count)
        if (length if store is None else store.rows.length) > MOST_SLACK * count + FEW_ROWS:
            result = Store(result, count, count).result(result, count)
        results.append(result)
    return tuple(results)


cdef dict stores_by_id = {}  # of the arrays that have been returned and still live


@cython.final
cdef class Store:
    """An array with room to spare, whose leading rows are a result. Only that may grow into it."""

    cdef object array
    cdef Rows rows  # of that array
    cdef object key  # the `id` of the result
    cdef object reference  # a weak one to the result
    cdef int64_t length  # of the result

    def __cinit__(self, like, int64_t length, int64_t least):
        """It has the rows of an array of some `length`, and room for at `least` so many."""
        room = least + max(least // SPARE_SHARE, <int64_t>LEAST_SPARE)
        self.array = new_array(like, (room, *like.shape[1:]))
        self.rows = Reading((self.array,)).rows()[0]
        if length:
            copy(self.array[:length], like)

    def forget(self, _):
        stores_by_id.pop(self.key, None)
        self.reference = None

    cdef bint holds(self, Rows rows) noexcept:
        """Whether the result is still as it was returned."""
        cdef Rows own = self.rows
        if rows.length != self.length or rows.entry is not own.entry:
            return False
        is_in_place = rows.first.address == own.first.address and rows.stride == own.stride
        return is_in_place or not rows.length

    cdef result(self, like, int64_t length):
        """Its leading rows, with the attributes of the array that they replace."""
        result = self.array[:length]
        if cnp.PyArray_Check(like) and not cnp.PyArray_CheckExact(like):
            result.__array_finalize__(like)
        stores_by_id.pop(id(like), None)
        self.key = id(result)
        self.reference = PyWeakref_NewRef(result, self.forget)
        self.length = length
        stores_by_id[self.key] = self
        return result


cdef Store store_for(array, Rows rows, int64_t length, bint is_unsafe):
    """One that has an array's rows and room for so many; or None if the array itself will do."""
    cdef Store store = stores_by_id.get(id(array))
    if store is not None and not store.holds(rows):
        store = None
    if is_unsafe or rows.first.readonly or length > (rows if store is None else store.rows).length:
        return Store(array, rows.length, length)
    return store
