"""The rows of arrays, grouped by the rank that each goes to. CUDA's indices stay there."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from ..memory.pointer cimport host_bytes
from ..memory.pool cimport scratch

import numpy as np

from ..memcpy.indices import Checked
from .arrays import as_array
from .indices import on_host
from .whole_numbers import is_one_number, on_one_axis, whole_numbers

cnp.import_array()

cdef extern from "unlike.h" nogil:
    uint64_t unlike(const void *keys, const void *key, int width)
    int lowest_bit "__builtin_ctzll" (uint64_t bits)

ctypedef fused Key:
    int32_t
    int64_t
    float
    double

cdef enum:
    BLOCK = 64  # the keys that one word has a bit for
    POOLED_ROWS = 16384  # malloc may give a longer list fresh pages, which are slow to fill
    CHUNK = 64  # blocks are compared so many at a time, in a loop without a branch on their keys


cdef struct Block:
    int64_t start  # its first row
    uint64_t others  # a bit for each row whose key is not `home`


cdef object NO_ROWS = np.empty(0, np.int64)


@cython.final
cdef class Grouping:
    """A stable counting sort of `count` row numbers by their keys, which are below `size`.

    Most rows are expected to have the key `home`, and the others are the *leavers*. With `drop`, a
    leaver with a negative key is in no group. `in_place`, neither are the rows that stay, so those
    cost only a look at their keys. With `rows`, key k is that of row `rows[k]`. If the arrays
    all lie on one `gpu`, the lists end up there.
    """

    def __init__(
        self, keys, int64_t size, name, int64_t count, int64_t home=0, bint drop=False,
        bint in_place=False, rows=None, gpu=None,
    ):
        self.size = size
        self.home = home
        self.drop = drop
        self.in_place = in_place
        self.rows = rows
        self.sort(keys, name, count, gpu)

    cpdef last_stayers(self, int64_t most):
        """In place, rows that stay, from the last one down: all, or at least `most` of them.

        There is no need to ask for more than there are leavers.
        """
        is_found = type(self.fillers) is not Leavers
        return self.fillers if is_found else (<Leavers>self.fillers).last_stayers(most)

    cdef sort(self, keys, name, int64_t count, gpu):
        if not (cnp.PyArray_CheckExact(keys) and is_plain(keys)):
            if is_one_number(keys):
                self.sort_one_key(keys, name, count)
                return self.upload(gpu)
            keys = on_one_axis(keys, name)
        if len(keys) != count:
            which = "rows" if self.rows is None else "rows that `rows` chooses"
            raise ValueError(f"there are {len(keys)} {name}, but {count} {which}")
        if not cnp.PyArray_Check(keys):
            array = as_array(keys, name)
            device = array.pointer.device
            if device is not None and (self.rows is None or device_of(self.rows) is device):
                how = self.size, self.home, self.drop, self.in_place, self.rows
                if found := device.rows_by_key(array, *how):
                    self.groups, self.leavers, self.fillers = found
                    return
            keys = on_host(keys, name)
        if type(self.rows) is Checked:
            self.rows = self.rows.fetch()
        if not self.sort_on_host(keys):
            self.refuse(keys, name)
        self.upload(gpu)

    cdef sort_one_key(self, key, name, int64_t count):
        key = key if type(key) is int else int(whole_numbers(key, name))
        if count and (key >= self.size or (key < 0 and not self.drop)):
            self.refuse(np.array([key]), name)
        rows = range(count) if self.rows is None else self.rows
        stay_in_place = self.in_place and key == self.home
        self.groups = [(key, rows)] if count and key >= 0 and not stay_in_place else []
        self.leavers = NO_ROWS if stay_in_place else rows
        self.fillers = NO_ROWS

    cdef bint sort_on_host(self, keys) except -1:
        """False if a key is out of range."""
        cdef cnp.ndarray values = as_keys(keys, self.size)
        cdef void *first = cnp.PyArray_DATA(values)
        cdef int64_t count = cnp.PyArray_SIZE(values)
        cdef int kind = cnp.PyArray_TYPE(values)
        cdef Leavers leavers = Leavers(self.size, self.home, self.drop, count)
        if kind == cnp.NPY_INT32:
            is_right = find_leavers(leavers, <int32_t *>first)
        elif kind == cnp.NPY_FLOAT32:
            is_right = find_leavers(leavers, <float *>first)
        elif kind == cnp.NPY_FLOAT64:
            is_right = find_leavers(leavers, <double *>first)
        else:
            is_right = find_leavers(leavers, <int64_t *>first)
        if not is_right:
            return False
        self.leavers = leavers.table[: leavers.count]
        self.groups = leavers.groups(self.leavers)
        if self.in_place:
            self.fillers = leavers
        elif leavers.count < count:
            self.groups.append((self.home, leavers.stayers()))
            self.groups.sort()
        if self.rows is not None:
            self.groups = [(key, self.rows.take(chosen)) for key, chosen in self.groups]
        return True

    cdef upload(self, gpu):
        """Send the host's lists in one transfer, where each array's move would make its own."""
        if gpu is None:
            return
        lists = [rows for _, rows in self.groups]
        if self.in_place:
            lists += self.leavers, self.last_stayers(len(self.leavers))
        places = [at for at, each in enumerate(lists) if cnp.PyArray_Check(each) and len(each)]
        if places:
            for at, uploaded in zip(places, Checked.uploaded(gpu, [lists[at] for at in places])):
                lists[at] = uploaded
        if self.in_place:
            *lists, self.leavers, self.fillers = lists
        self.groups = [(key, rows) for (key, _), rows in zip(self.groups, lists)]

    cdef refuse(self, keys, name):
        if keys.dtype.kind == "f":
            keys = whole_numbers(keys, name)
        index = np.flatnonzero((keys >= self.size) | (keys < 0) & (not self.drop))[0]
        text = f"{name} must be ranks from 0 to {self.size - 1}, got {keys[index]} at index {index}"
        if keys[index] < 0 and name == "destinations":
            text += "; with drop=True, a negative one drops its row"
        raise ValueError(text)


cdef inline bint is_plain(cnp.ndarray keys) noexcept:
    return keys.ndim == 1 and (cnp.PyArray_ISINTEGER(keys) or cnp.PyArray_ISFLOAT(keys))


cdef device_of(rows):
    return rows.pointer.device if type(rows) is Checked else None


cdef cnp.ndarray as_keys(cnp.ndarray keys, int64_t size):
    """A contiguous array of a `Key`, in which the same entries are out of range."""
    cdef int kind = cnp.NPY_INT64
    if cnp.PyArray_ISFLOAT(keys):
        kind = cnp.NPY_FLOAT32 if keys.itemsize <= 4 else cnp.NPY_FLOAT64
    elif keys.itemsize < 4 + cnp.PyArray_ISSIGNED(keys):
        kind = cnp.NPY_INT32
    elif keys.itemsize == 8 and not cnp.PyArray_ISSIGNED(keys):
        keys = np.minimum(keys, size)
    return cnp.PyArray_FROMANY(keys, kind, 1, 1, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)


cdef cnp.ndarray new_table(cnp.npy_intp length):
    if length < POOLED_ROWS:
        return cnp.PyArray_EMPTY(1, &length, cnp.NPY_INT64, 0)
    cdef int64_t nbytes = length * sizeof(int64_t)
    return host_bytes(scratch(None, nbytes), nbytes).view(np.int64)


cdef inline int64_t *entries(cnp.ndarray table) noexcept:
    return <int64_t *>cnp.PyArray_DATA(table)


@cython.final
cdef class Leavers:
    """The leavers among some rows on the host, in order."""

    cdef int64_t size, home
    cdef bint drop
    cdef int64_t rows  # of which so many leave:
    cdef int64_t count
    cdef int64_t room  # for so many
    cdef cnp.ndarray table  # their rows, and after `room` of those, their keys
    cdef cnp.ndarray tallies  # by key. The dropped ones have the key `size`.

    def __cinit__(self, int64_t size, int64_t home, bint drop, int64_t rows):
        cdef cnp.npy_intp keys = size + 1
        self.size = size
        self.home = home
        self.drop = drop
        self.rows = rows
        self.table = NO_ROWS
        self.tallies = cnp.PyArray_ZEROS(1, &keys, cnp.NPY_INT64, 0)

    cdef grow(self, int64_t more, int64_t seen):
        """Make room for some `more`, and for as many as there seem to be after the rows `seen`."""
        cdef int64_t expected = <int64_t>(1.125 * self.count / seen * self.rows)
        cdef int64_t room = min(max(expected, 2 * self.count) + more, self.rows)
        if room <= self.room:
            return
        cdef cnp.ndarray table = new_table(2 * room)
        memcpy(entries(table), entries(self.table), self.count * sizeof(int64_t))
        memcpy(entries(table) + room, entries(self.table) + self.room, self.count * sizeof(int64_t))
        self.table = table
        self.room = room

    cdef list groups(self, all_rows):
        cdef int64_t *tallies = entries(self.tallies)
        cdef const int64_t *rows = entries(self.table)
        cdef const int64_t *keys = rows + self.room
        cdef int64_t i, key, end = 0
        if not self.count:
            return []
        if tallies[keys[0]] == self.count and keys[0] < self.size:
            return [(keys[0], all_rows)]
        cdef cnp.ndarray table = new_table(self.count)
        cdef int64_t *order = entries(table)
        cdef list groups = []
        for key in range(self.size + 1):  # each tally becomes the place of its key's next row
            if tallies[key] and key < self.size:
                groups.append((key, table[end : end + tallies[key]]))
            end += tallies[key]
            tallies[key] = end - tallies[key]
        for i in range(self.count):
            order[tallies[keys[i]]] = rows[i]
            tallies[keys[i]] += 1
        return groups

    cdef stayers(self):
        """The other rows, in order."""
        cdef const int64_t *leavers = entries(self.table)
        cdef cnp.ndarray table = new_table(self.rows - self.count)
        cdef int64_t *found = entries(table)
        cdef int64_t i, start = 0, used = 0, passed = 0
        cdef uint64_t staying
        while start < self.rows:  # by blocks, since a branch for each leaver would be mispredicted
            staying = ~0ULL >> max(start + BLOCK - self.rows, 0)
            while passed < self.count and leavers[passed] < start + BLOCK:
                staying ^= 1ULL << (leavers[passed] - start)
                passed += 1
            if staying == ~0ULL:
                for i in range(BLOCK):
                    found[used + i] = start + i
                used += BLOCK
                staying = 0
            while staying:
                found[used] = start + lowest_bit(staying)
                used += 1
                staying &= staying - 1
            start += BLOCK
        return table

    cdef last_stayers(self, int64_t most):
        cdef const int64_t *leavers = entries(self.table)
        cdef int64_t row = self.rows, last = self.count - 1, used = 0
        cdef cnp.ndarray table = new_table(min(most, self.rows - self.count))
        cdef int64_t *found = entries(table)
        cdef bint leaves
        while used < cnp.PyArray_SIZE(table):
            row -= 1
            leaves = last >= 0 and leavers[last] == row
            found[used] = row
            used += not leaves
            last -= leaves
        return table


cdef bint find_leavers(Leavers leavers, const Key *keys) except -1:
    """False if a key is out of range, or no whole number."""
    cdef Key home = <Key>leavers.home
    cdef Block blocks[CHUNK]
    cdef int64_t row, start = 0, end, rows = leavers.rows
    cdef int used
    while start < rows:
        end = min(rows, start + CHUNK * BLOCK)
        used = 0
        while start + BLOCK <= end:
            blocks[used] = Block(start, unlike(keys + start, &home, sizeof(Key)))
            used += blocks[used].others != 0
            start += BLOCK
        if start < end:
            blocks[used] = Block(start, 0)
            for row in range(start, end):
                blocks[used].others |= <uint64_t>(keys[row] != home) << (row - start)
            used += 1
            start = end
        if leavers.count + used * BLOCK > leavers.room:
            leavers.grow(used * BLOCK, start)
        if not add_leavers(leavers, keys, blocks, used):
            return False
    return True


cdef bint add_leavers(Leavers leavers, const Key *keys, const Block *blocks, int used) noexcept:
    cdef int64_t *tallies = entries(leavers.tallies)
    cdef int64_t *rows = entries(leavers.table)
    cdef int64_t *their_keys = rows + leavers.room
    cdef int64_t size = leavers.size, count = leavers.count, row, key
    cdef Block block
    for block in blocks[:used]:
        while block.others:
            row = block.start + lowest_bit(block.others)
            block.others &= block.others - 1
            if Key is float or Key is double:
                if not (-2.0**62 < keys[row] < 2.0**62 and keys[row] == <int64_t>keys[row]):
                    return False
                if keys[row] == leavers.home:  # as -0.0 is, with other bits
                    continue
            key = <int64_t>keys[row]
            if <uint64_t>key >= <uint64_t>size:
                if key > 0 or not leavers.drop:
                    return False
                key = size
            rows[count] = row
            their_keys[count] = key
            count += 1
            tallies[key] += 1
    leavers.count = count
    return True
