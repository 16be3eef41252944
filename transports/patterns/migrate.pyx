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
    MOST_SLACK = 4  # one that is so many times too long is replaced


def migrate(comm, destinations, *arrays, overwrite=False, drop=False):
    """Send row k of every array to rank `destinations[k]`, and return those that this rank has then.

    The results are new arrays, in order of source rank and then of row. With `overwrite`, the arrays
    may be destroyed: only the rows that move are copied, and the results have them in any order.
    With `drop`, a negative destination drops its row. The call is collective.
    """
    cdef Asker asker = asker_of(comm)
    cdef Manifest manifest = Manifest.__new__(Manifest, asker)
    with manifest:
        manifest.read("migrate", arrays)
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
    results = tuple([new_array(each, (manifest.count, *each.shape[1:])) for each in manifest.arrays])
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
    cdef int64_t count = length - leaving + coming, moved = min(leaving - coming, length - leaving)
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
        sends.append(new_parcel(manifest.asker.rank, manifest.grouping.last_stayers(moved), 0, moved))
        receives.append(new_parcel(manifest.asker.rank, holes, coming, coming + moved))

    cdef Reading reading = manifest.reading
    cdef list stores = [], targets = []
    cdef Py_ssize_t i
    cdef Store store
    unsafe = reading.tangled or ()
    if reading.overlaps:
        unsafe = {*unsafe, *[number for number, _, _ in reading.overlaps]}
    for i in range(reading.count):
        store = store_for(manifest.arrays[i], manifest.rows[i], max(length, count), i in unsafe)
        stores.append(store)
        targets.append(store.rows)
    shipment.sides_overlap = True
    shipment.pack(manifest.rows, sends, targets, receives)
    deliver(shipment)
    return tuple([(<Store>stores[i]).result(manifest.arrays[i], count) for i in range(reading.count)])


cdef dict stores_by_id = {}  # of the arrays that have been returned and still live


@cython.final
cdef class Store:
    """An array whose leading rows are a result. Only that very result may grow into the others."""

    cdef object array  # which the program has no name for, so cannot change
    cdef Rows rows  # of that array
    cdef bint is_allocated  # here, and not the program's
    cdef object key  # the `id` of the result
    cdef object reference  # a weak one to the result
    cdef int64_t length  # of the result

    def __cinit__(self, array, bint is_allocated):
        self.array = array
        self.rows = Reading((array,)).rows()[0]
        self.is_allocated = is_allocated

    def forget(self, _):
        stores_by_id.pop(self.key, None)
        self.reference = None

    cdef bint holds(self, Rows rows) noexcept:
        """Whether the result is still as it was returned."""
        cdef Rows own = self.rows
        if rows.length != self.length or rows.entry is not own.entry:
            return False
        return not rows.length or (rows.first.address == own.first.address and rows.stride == own.stride)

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
    """One that has an array's rows, and room for so many. It is the array's own memory, if it can."""
    cdef int64_t room = length + max(length // SPARE_SHARE, <int64_t>LEAST_SPARE)
    cdef Store store = stores_by_id.get(id(array))
    if store is None or not store.holds(rows):
        store = Store(array[:], False)
    is_wasteful = store.is_allocated and store.rows.length > MOST_SLACK * room
    if store.rows.length < length or is_wasteful or is_unsafe or rows.first.readonly:
        store = Store(new_array(array, (room, *array.shape[1:])), True)
        if rows.length:
            copy(store.array[: rows.length], array)
    return store
