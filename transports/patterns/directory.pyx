"""Finds the owners of rows by their global numbers. Each rank keeps the entries of some numbers."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

import numpy as np

cnp.import_array()

cdef extern from *:
    void __builtin_prefetch(const void *address) noexcept nogil

cdef enum:
    AHEAD = 16  # entries, whose slots are prefetched

cdef uint64_t GOLDEN = 0x9e3779b97f4a7c15  # Knuth's multiplier for hashing
# The bits of a slot that have 1 + its entry's place. The others mark its number, so that a probe
# seldom has to fetch that.
cdef uint64_t PLACE = (1ULL << 44) - 1


cdef inline uint64_t mixed(int64_t number) noexcept:
    """Its high bits are spread evenly, even for numbers with a common stride."""
    cdef uint64_t bits = <uint64_t>number * GOLDEN
    return (bits ^ bits >> 32) * GOLDEN


def keepers_of(cnp.ndarray ids, int64_t size):
    """The rank that keeps the entries of each of some contiguous int64."""
    cdef cnp.ndarray keepers = np.empty(len(ids), np.int32)
    cdef const int64_t *numbers = <int64_t *>cnp.PyArray_DATA(ids)
    cdef int *ranks = <int *>cnp.PyArray_DATA(keepers)
    cdef Py_ssize_t i
    for i in range(len(ids)):
        ranks[i] = (mixed(numbers[i]) >> 32) * <uint64_t>size >> 32
    return keepers


def find_owners(cnp.ndarray ids, cnp.ndarray rows):
    """Two lists of places among some entries, which are given as contiguous int64.

    The first entry of an id whose row is not negative owns it. The first list has all other
    entries, and the second their owners, or -1.
    """
    cdef int64_t i, count = len(ids), used = 0
    cdef const int64_t *numbers = <int64_t *>cnp.PyArray_DATA(ids)
    cdef const int64_t *row = <int64_t *>cnp.PyArray_DATA(rows)
    cdef uint64_t mask = (1 << int(count + count // 2).bit_length()) - 1
    table, found = np.zeros(mask + 1, np.uint64), np.empty((2, count), np.int64)
    cdef uint64_t *slots = <uint64_t *>cnp.PyArray_DATA(table)
    cdef int64_t *others = <int64_t *>cnp.PyArray_DATA(found)
    cdef uint64_t *slot
    for i in range(count):
        if i + AHEAD < count:
            __builtin_prefetch(slots + slot_of(numbers[i + AHEAD], mask))
        if row[i] >= 0 and not (slot := probe(slots, mask, numbers, numbers[i]))[0]:
            slot[0] = mark_of(numbers[i]) | <uint64_t>(1 + i)
        else:
            others[used] = i
            used += 1
    for i in range(used):
        if i + AHEAD < used:
            __builtin_prefetch(slots + slot_of(numbers[others[i + AHEAD]], mask))
        slot = probe(slots, mask, numbers, numbers[others[i]])
        others[count + i] = <int64_t>(slot[0] & PLACE) - 1
    return found[:, :used]


cdef inline uint64_t *probe(
    uint64_t *slots, uint64_t mask, const int64_t *numbers, int64_t number
) noexcept:
    """The slot of a number's owner, or the empty one that would be that."""
    cdef uint64_t at = slot_of(number, mask), mark = mark_of(number)
    while slots[at]:
        if slots[at] & ~PLACE == mark and numbers[(slots[at] & PLACE) - 1] == number:
            break
        at = (at + 1) & mask
    return slots + at


cdef inline uint64_t mark_of(int64_t number) noexcept:
    return <uint64_t>number * GOLDEN & ~PLACE


cdef inline uint64_t slot_of(int64_t number, uint64_t mask) noexcept:
    """By the low bits, since the high ones have chosen this rank."""
    cdef uint64_t bits = mixed(number)
    return (bits ^ bits >> 29) & mask
