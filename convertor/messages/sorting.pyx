"""A counting sort of row numbers by small keys, on the host."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from .recipes import Runs

cnp.import_array()

ctypedef fused Key:
    int32_t
    int64_t

cdef enum:
    # So many rows, in runs so long, repay the making of a layout of runs (migration).
    MANY_ROWS = 32768
    LONG_RUN = 8


def rows_by_key(cnp.ndarray keys, int64_t size):
    """For each key below `size` that occurs, its rows in order. None if there is any other key."""
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(keys)
    if cnp.PyArray_TYPE(keys) == cnp.NPY_INT32 and cnp.PyArray_ISCARRAY_RO(keys):
        return sorted_rows(<int32_t *>cnp.PyArray_DATA(keys), count, size)
    keys = cnp.PyArray_FROMANY(
        keys, cnp.NPY_INT64, 1, 1, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )
    return sorted_rows(<int64_t *>cnp.PyArray_DATA(keys), count, size)


cdef struct Tally:
    int64_t rows, runs
    int64_t *next  # where its next row goes; or its next run, whose length goes `runs` further
    bint in_runs


cdef inline int64_t end_of_run(const Key *keys, int64_t row, int64_t count) noexcept:
    cdef Key key = keys[row], others
    cdef int i
    row += 1
    while row + LONG_RUN <= count and keys[row] == key:  # with no branch for each row
        others = 0
        for i in range(LONG_RUN):
            others |= keys[row + i] ^ key
        if others:
            break
        row += LONG_RUN
    while row < count and keys[row] == key:
        row += 1
    return row


cdef list sorted_rows(const Key *keys, int64_t count, int64_t size):
    cdef bytearray memory = bytearray(size * sizeof(Tally))
    cdef Tally *tallies = <Tally *><char *>memory
    cdef Tally *tally
    cdef int64_t key, i, end, row = 0
    while row < count:
        if not 0 <= keys[row] < size:
            return None
        tally, end = tallies + keys[row], end_of_run(keys, row, count)
        tally.rows, tally.runs, row = tally.rows + end - row, tally.runs + 1, end

    cdef list groups = []
    cdef cnp.npy_intp length
    cdef cnp.ndarray table
    for key in range(size):
        tally = tallies + key
        if tally.rows:
            tally.in_runs = tally.rows >= max(MANY_ROWS, LONG_RUN * tally.runs)
            length = 2 * tally.runs if tally.in_runs else tally.rows
            table = cnp.PyArray_EMPTY(1, &length, cnp.NPY_INT64, 0)
            tally.next = <int64_t *>cnp.PyArray_DATA(table)
            rows = Runs(*table.reshape(2, -1), tally.rows) if tally.in_runs else table
            groups.append((key, rows))

    row = 0
    while row < count:
        tally, end = tallies + keys[row], end_of_run(keys, row, count)
        if tally.in_runs:
            tally.next[0], tally.next[tally.runs] = row, end - row
        else:
            for i in range(end - row):
                tally.next[i] = row + i
        tally.next += 1 if tally.in_runs else end - row
        row = end
    return groups
