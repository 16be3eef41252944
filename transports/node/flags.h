/* Flags in memory that processes share. waiting.pyx has the wait for one. */

#pragma once

#include <stdint.h>

/* Read a flag, before all later reads. */
static inline uint32_t acquire(const uint32_t *flag) {
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

/* Write a flag, after all earlier writes. */
static inline void release(uint32_t *flag, uint32_t value) {
    __atomic_store_n(flag, value, __ATOMIC_RELEASE);
}

/* Add to a count that several processes change. */
static inline void add_to(uint32_t *count, int32_t amount) {
    __atomic_fetch_add(count, (uint32_t)amount, __ATOMIC_ACQ_REL);
}

/* Set a flag, and say whether this call was the one that did. */
static inline int claim(uint32_t *flag) {
    return !__atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE);
}
