/* Copies of equal runs. They write a run's own bytes and never a gap's. */
#ifndef CONVERTOR_LOOPS_H
#define CONVERTOR_LOOPS_H

#include "lines.h"

/* Where equal items stand: `stride` apart, or at displacements. */
typedef struct {
    char *base;
    int64_t stride;
    const int64_t *displacements;
} Places;

INLINE Places strided(char *base, int64_t stride) { return (Places){base, stride, NULL}; }

INLINE char *place(Places places, int64_t i)
{
    return places.base + (places.displacements ? places.displacements[i] : i * places.stride);
}

INLINE Places skipping(Places places, int64_t count)
{
    if (places.displacements)
        places.displacements += count;
    else
        places.base += count * places.stride;
    return places;
}

INLINE Places shifted(Places places, int64_t offset)
{
    places.base += offset;
    return places;
}

/* The loop is chosen once for all the runs, so that each is one or two moves of a fixed size. */
#define BY_LENGTH(EXACT, PAIR, LONG)                                                    \
    if (length > LINE) { LONG }                                                         \
    FOR_WIDTH(32, EXACT, PAIR) FOR_WIDTH(16, EXACT, PAIR) FOR_WIDTH(8, EXACT, PAIR)     \
    FOR_WIDTH(4, EXACT, PAIR) FOR_WIDTH(2, EXACT, PAIR) else { EXACT(1) }
#define FOR_WIDTH(width, EXACT, PAIR) \
    else if (length > width) { PAIR(width) } else if (length == width) { EXACT(width) }

#define LOOP static __attribute__((noinline, unused)) void

/* A statement `count` times, each followed by some steps. The compiler's own unrolling begins with
 * a chain of branches, which on a short row takes as long as the copies. */
#define ROW(count, statement, ...)                                       \
    {                                                                    \
        for (int64_t fours = (count) >> 2; fours; fours--) {             \
            statement, __VA_ARGS__, statement, __VA_ARGS__;              \
            statement, __VA_ARGS__, statement, __VA_ARGS__;              \
        }                                                                \
        if ((count) & 2)                                                 \
            statement, __VA_ARGS__, statement, __VA_ARGS__;              \
        if ((count) & 1)                                                 \
            statement, __VA_ARGS__;                                      \
    }

/* For runs that are close together, or in the cache, where instructions are what counts. */
LOOP copy_near(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count,
               int64_t length)
{
#define EACH for (; count--; to += to_stride, from += from_stride)
#define EXACT(width) _Pragma("GCC unroll 8") EACH memcpy(to, from, width);
#define PAIR(width) EACH copy_ends(to, from, length, width);
    BY_LENGTH(EXACT, PAIR, EACH copy_bytes(to, from, length);)
#undef EACH
#undef EXACT
#undef PAIR
}

/* The copy in a loop RUNS(statement) over `run` and `packed`, in the direction of `packing`. */
#define EITHER(copy, ...) \
    if (packing) RUNS(copy(packed, run, __VA_ARGS__)) else RUNS(copy(run, packed, __VA_ARGS__))
#define EITHER_EXACT(width) EITHER(memcpy, width)
#define EITHER_PAIR(width) EITHER(copy_ends, length, width)

/* Like `copy_near`, for rows of runs, which follow each other in the packed buffer. */
LOOP move_near_rows(char *user, int64_t pitch, int64_t rows, int64_t stride, int64_t count,
                    char *packed, int64_t length, bool packing)
{
#define RUNS(statement)                                                            \
    for (; rows--; user += pitch) {                                                \
        char *run = user;                                                          \
        ROW(count, statement, run += stride, packed += length)                     \
    }
    BY_LENGTH(EITHER_EXACT, EITHER_PAIR, EITHER(copy_bytes, length))
#undef RUNS
}

/* The same for runs at displacements, which are `pitch` apart in the packed buffer. */
LOOP move_listed_runs(Places user, char *packed, int64_t pitch, int64_t count, int64_t length,
                      bool packing)
{
#define RUNS(statement)                                                            \
    _Pragma("GCC unroll 8") for (int64_t i = 0; i < count; i++, packed += pitch) { \
        char *run = user.base + user.displacements[i];                             \
        statement;                                                                 \
    }
    BY_LENGTH(EITHER_EXACT, EITHER_PAIR, EITHER(copy_bytes, length))
#undef RUNS
}

/* For runs that are far apart: each copy prefetches one of `later`. */
INLINE void copy_far(Places user, Places later, char *packed, int64_t pitch, int64_t count,
                     int64_t length, bool packing)
{
#define EACH(statement)                                                           \
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++, packed += pitch) {\
        char *to = packing ? packed : place(user, i), *next = place(later, i);    \
        const char *from = packing ? place(user, i) : packed;                     \
        statement;                                                                \
    }
#define EXACT(width) \
    EACH(prefetch(next); if (width > 16) prefetch(next + width - 1); memcpy(to, from, width))
#define PAIR(width) \
    EACH(prefetch(next); prefetch(next + length - 1); copy_ends(to, from, length, width))
    BY_LENGTH(EXACT, PAIR, EACH(copy_lines(to, from, length, next)))
#undef EACH
#undef EXACT
#undef PAIR
}

/* `count` runs of `length` bytes, `pitch` apart in the packed buffer. */
LOOP move_far_runs(Places user, Places later, char *packed, int64_t pitch, int64_t count,
                   int64_t length, bool packing)
{
    /* Each call has constant arguments that leave its loops without a branch. */
#define EITHER_WAY(user, later)                                      \
    packing ? copy_far(user, later, packed, pitch, count, length, true) \
            : copy_far(user, later, packed, pitch, count, length, false)
    if (user.displacements && later.displacements)
        EITHER_WAY(user, later);
    else
        EITHER_WAY(strided(user.base, user.stride), strided(later.base, user.stride));
#undef EITHER_WAY
}

/* In the order of their use, which the processor's own prefetcher then carries on. */
INLINE void prefetch_runs(const char *first, int64_t stride, int64_t count, int64_t length)
{
    int64_t span = (count - 1) * magnitude(stride) + length;
    if (magnitude(stride) > LINE)
        for (int64_t i = 0; i < count; i++)
            prefetch_bytes(first + i * stride, length);
    else if (stride >= 0)
        prefetch_bytes(first, span);
    else
        for (int64_t back = 1; back < span + LINE; back += LINE)
            prefetch(first + length - back);
}

#endif
