"""The tables of plans that have been freed or dropped, for when all ranks ask for them again.

A communicator's entries have the same numbers on all its ranks, since those ask in one order. But
each rank alone decides which of them hold a table. A finaliser may add one, so that calls neither
MPI nor a device.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.time cimport monotonic
from libc.string cimport memset

from ..node.pending cimport sweep
from ..node.rounds cimport allreduce_min

import threading
import weakref

from ..node import pending
from ..node.keepers import Keeper, keepers

cdef enum:
    ENTRIES = 32  # of a communicator
    NO_OFFER = -1

cpdef enum:
    IDLE_BYTES = 64 << 20  # in each memory, of all communicators
    # Plans that were asked for only once keep no more when a new one is made, which so gets their
    # pages. Fresh ones cost as much as several steps (transposes).
    UNREPEATED_BYTES = 4 << 20

cdef object lock = threading.RLock()
cdef dict idle = {}  # the entries that hold a table, the oldest first, with its bytes by memory
cdef dict idle_bytes = {}  # of all those, by memory


@cython.final
cdef class Entry:
    """The place of a plan that all ranks have made together."""

    cdef bint keep(self, Table table) except -1:
        """Hold the table of a plan that has ended, unless it is of no use or too large."""
        cdef dict held = table.held.copy()
        if not self.is_listed or self.reference() is None:
            return False
        if any([nbytes > IDLE_BYTES for nbytes in held.values()]) or not table.pause():
            return False
        with lock:
            self.table = table
            self.idle_since = monotonic()
            idle[self] = held
            for memory, nbytes in held.items():
                idle_bytes[memory] = idle_bytes.get(memory, 0) + nbytes
            for memory in held:
                if idle_bytes[memory] > IDLE_BYTES:
                    make_room(memory)
        return True

    cdef forget(self):
        with lock:
            table, self.table = self.table, None  # which goes only once the lock is released
            if table is not None:
                for memory, nbytes in (<dict>idle.pop(self)).items():
                    idle_bytes[memory] -= nbytes

    cdef give_back(self):
        """Forget the table, and keep none of its memory for another."""
        if (table := self.table) is not None:
            table.channel.free()
            self.forget()


cdef make_room(memory):
    for entry, held in list(idle.items()):
        if idle_bytes[memory] > IDLE_BYTES and held.get(memory):
            (<Entry>entry).give_back()


@cython.final
cdef class Entries:
    """Those of one communicator."""

    def __cinit__(self):
        self.entries = []

    def __del__(self):
        cdef Entry entry
        for entry in self.entries:
            entry.is_listed = False
            entry.give_back()

    cdef tuple agreed(self, comm, key, arrays):
        """An entry that has the key on every rank, and its table on some arrays; or None.

        This is one reduction, in which each rank offers the number of each such table's last step.
        Ranks that differ in that have made a mistake, whose messages must not reach a later plan.
        """
        cdef bytearray offers = bytearray(2 * ENTRIES * sizeof(int64_t))
        cdef int64_t *least = <int64_t *>PyByteArray_AS_STRING(offers)
        cdef int64_t *negated = least + <int>ENTRIES
        cdef list offered = []
        cdef Py_ssize_t number
        cdef Entry entry
        cdef Table table
        memset(least, NO_OFFER, len(offers))
        for number in range(len(self.entries) if key is not None else 0):
            table = (<Entry>self.entries[number]).table
            if table is not None and table.key == key and table.can_resume(arrays):
                offered.append((number, table))
                least[number] = table.step.number
                negated[number] = -least[number]
        allreduce_min(comm, offers)
        sweep(False, True)
        self.clock += 1
        for number, table in offered:
            if least[number] != NO_OFFER and least[number] == -negated[number]:
                entry = self.entries[number]
                entry.forget()
                entry.is_repeated = True
                entry.last_asked = self.clock
                table.resume(arrays)
                return entry, table

    cdef make_way(self):
        """Before a new plan takes memory, forget older ones that nobody has asked for again."""
        cdef int64_t kept = 0
        cdef list unrepeated = [
            each for each in self.entries
            if (<Entry>each).table is not None and not (<Entry>each).is_repeated
        ]
        cdef Entry entry
        for entry in unrepeated:
            kept += bytes_of(entry)
        while kept > UNREPEATED_BYTES and unrepeated:
            unrepeated.remove(entry := least_recent(unrepeated))
            kept -= bytes_of(entry)
            entry.forget()

    cdef Entry add(self, Table table):
        """The entry of a new plan, in place of the one that was asked for longest ago."""
        cdef Entry other, entry = Entry.__new__(Entry)
        entry.digest = hash(table.key and table.key[0])
        entry.reference = weakref.ref(table.channel, id)  # with any callback, it ends in time
        entry.is_listed = table.key is not None
        entry.last_asked = self.clock
        for other in self.entries:
            entry.is_repeated |= other.digest == entry.digest
        if len(self.entries) < ENTRIES:
            self.entries.append(entry)
        else:
            other = least_recent(self.entries)
            self.entries[self.entries.index(other)] = entry
            other.is_listed = False
            other.forget()
        return entry


cdef int64_t bytes_of(Entry entry) except -1:
    cdef int64_t total = 0
    for nbytes in (<dict>idle.get(entry, {})).values():
        total += nbytes
    return total


cdef Entry least_recent(list entries):
    cdef Entry entry, oldest = entries[0]
    for entry in entries:
        if entry.last_asked < oldest.last_asked:
            oldest = entry
    return oldest


class IdleTables(Keeper):
    def trim(self, cutoff):
        cdef Entry entry
        for entry in list(idle):
            if entry.idle_since <= cutoff:
                entry.give_back()
        pending.sweep_without_mpi()
        return True


keepers.insert(0, IdleTables())  # before the heaps, to which its tables return their leases
