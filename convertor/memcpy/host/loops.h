/* The innermost copy loops. They write a run's own bytes and never a gap's. */
#ifndef CONVERTOR_LOOPS_H
#define CONVERTOR_LOOPS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#define RUNS_AHEAD 16

/* Where equal items stand in user memory: `stride` apart, or at `count` displacements. */
typedef struct {
    char *base;
    int64_t stride;
    const int64_t *displacements;
    int64_t count;
} Places;

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE char *place(Places places, int64_t i)
{
    return places.base + (places.displacements ? places.displacements[i] : i * places.stride);
}

INLINE Places skipping(Places places, int64_t count)
{
    if (places.displacements)
        places.displacements += count, places.count -= count;
    else
        places.base += count * places.stride;
    return places;
}

INLINE void move_run(char *user, char *packed, int64_t length, bool packing)
{
    memcpy(packing ? packed : user, packing ? user : packed, (size_t)length);
}

/* Runs of `width` to twice `width` bytes, each as two fixed-size moves that may overlap. */
INLINE void move_short_runs(Places places, char *packed, int64_t pitch, int64_t count,
                            int64_t length, int64_t width, bool packing)
{
    for (int64_t i = 0; i < count; i++, packed += pitch) {
        char *user = place(places, i);
        if (!places.displacements || i + RUNS_AHEAD < places.count)
            __builtin_prefetch(place(places, i + RUNS_AHEAD));
        move_run(user, packed, width, packing);
        if (length != width)
            move_run(user + length - width, packed + length - width, width, packing);
    }
}

INLINE void move_runs_one_way(Places places, char *packed, int64_t pitch, int64_t count,
                              int64_t length, bool packing)
{
#define SIZED(width)                                                              \
    if (length == width)                                                          \
        move_short_runs(places, packed, pitch, count, width, width, packing);     \
    else if (length < 2 * width)                                                  \
        move_short_runs(places, packed, pitch, count, length, width, packing);    \
    else
    SIZED(1) SIZED(2) SIZED(4) SIZED(8) SIZED(16) SIZED(32) SIZED(64)
    move_short_runs(places, packed, pitch, count, length, length, packing);
#undef SIZED
}

/* `count` runs of `length` bytes, `pitch` apart in the packed buffer. */
static void move_runs(Places places, char *packed, int64_t pitch, int64_t count, int64_t length,
                      bool packing)
{
    if (packing)
        move_runs_one_way(places, packed, pitch, count, length, true);
    else
        move_runs_one_way(places, packed, pitch, count, length, false);
}

#endif
