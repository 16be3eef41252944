"""Finds the owners of rows by their global numbers. Each rank keeps the entries of some numbers."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t, uint64_t

from convertor.memcpy.instructions cimport zeroed

import numpy as np

cnp.import_array()

cdef extern from *:
    void __builtin_prefetch(const void *address) noexcept nogil

cdef enum:
    AHEAD = 16  # entries, whose slots are prefetched

cdef uint64_t GOLDEN = 0x9e3779b97f4a7c15  # Knuth's multiplier for hashing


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


def first_entries(cnp.ndarray ids):
    """For each of some contiguous int64, the place of the first one that equals it."""
    cdef Py_ssize_t i, count = len(ids)
    cdef cnp.ndarray places = np.empty(count, np.int64)
    cdef const int64_t *numbers = <int64_t *>cnp.PyArray_DATA(ids)
    cdef int64_t *firsts = <int64_t *>cnp.PyArray_DATA(places)
    # The low bits choose a slot, since the high ones have chosen this rank.
    cdef uint64_t slot, mask = (1 << int(count + count // 2).bit_length()) - 1
    cdef int64_t *slots = <int64_t *>zeroed(mask + 1, sizeof(int64_t))  # 1 + a place, or 0
    for i in range(count):
        if i + AHEAD < count:
            __builtin_prefetch(slots + slot_of(numbers[i + AHEAD], mask))
        slot = slot_of(numbers[i], mask)
        while slots[slot] and numbers[slots[slot] - 1] != numbers[i]:
            slot = (slot + 1) & mask
        slots[slot] = slots[slot] or 1 + i
        firsts[i] = slots[slot] - 1
    PyMem_Free(slots)
    return places


cdef inline uint64_t slot_of(int64_t number, uint64_t mask) noexcept:
    cdef uint64_t bits = mixed(number)
    return (bits ^ bits >> 29) & mask
