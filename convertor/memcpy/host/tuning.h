/* The engine's thresholds, each with the benchmark that set it. */
#ifndef CONVERTOR_TUNING_H
#define CONVERTOR_TUNING_H

#include <stdint.h>

enum {
    LINE = 64,
    PAGE = 4096,

    /* The least that L1 and L2 are taken to hold. */
    L1_BYTES = 32 << 10,
    L2_BYTES = 512 << 10,
    /* Scattered runs are worth prefetching from this traffic on (plans). Other layouts are from so
     * many times L2 on: below that they tend to lie in L3, from where it only costs (views). */
    COLD_BYTES = 512 << 10,
    COLD_FACTOR = 4,
    /* Output of this size is streamed past the cache. At 4 MiB that slows face-y by a fifth. */
    STREAM_BYTES = 16 << 20,
    /* A thread needs this much to make up for waking it (face-y). */
    THREAD_BYTES = 1 << 20,
    /* Helpers rest for so many times what they have lost, up to so many nanoseconds (busy). */
    REST_FACTOR = 50,
    LONGEST_REST = 1000000000,

    /* How far ahead to prefetch, and how much to move at a time (colour-plane, record-fields). */
    AHEAD_BYTES = 2048,
    BATCH_BYTES = 1024,
    BLOCKS_AHEAD = 16,
    /* The shortest run to stream by itself (block-cyclic). */
    STREAMED_RUN = 256,
    /* The longest to copy line by line, where that beats memcpy (face-y). */
    LOOPED_RUN = 16 << 10,
    /* Items up to this far apart touch every line, and are prefetched as a range. At the second
     * distance a plain loop is slow enough for the processor's own prefetcher (colour-plane). */
    NEAR_STRIDE = 64,
    TINY_STRIDE = 8,
    /* A row of so many far items is one batch (halo-32^3, halo-128^3). */
    FAR_ROW = 128,

    /* An item of so few runs moves run by run over a batch of items (record-fields). */
    FEW_RUNS = 16,
    /* A shuffle must serve this many items to be worth planning. */
    SHUFFLED_ITEMS = 32,
    /* A row of fewer runs is over sooner without one (views). */
    SHUFFLED_ROW_RUNS = 32,
    /* In a tile, each row of shuffles costs as much as about so many plain moves (views). */
    SHUFFLED_ROW = 48,

    /* A tile's rows as they are read and as they are written (transpose); twice that in the cache.
     * A side has from LEAST_SIDE to TILE_SIDE entries. */
    TILE_READ = 256,
    TILE_WRITE = 512,
    TILE_BYTES = 32 << 10,
    LEAST_SIDE = 16,
    TILE_SIDE = 256,
    /* How many of a tile's lines are prefetched; and how far ahead, if it is streamed. Further
     * ahead, rows whose pitch is a power of two evict each other (transpose). */
    TILE_LINES = 1024,
    TILE_AHEAD = 128,
    /* Along an axis of so many tiles, one more is worth it to have them begin on lines. */
    MANY_TILES = 8,

    /* The rest are from `views`. The runs that repay planning tiles, and starting on one. */
    TILED_RUNS = 64,
    SMALL_TILE = 512,
    /* A loop over fewer runs than this is mostly overhead, and likewise two nested ones. */
    SHORT_ROW = 8,
    SMALL_PLANE = 128,
    /* Runs this wide, in rows this long, are best written one after another. */
    WIDE_RUN = 8,
    LONG_ROW = 24,
    /* A plane's rows need so many runs. From so many in all, squares repay their tiles. */
    PLANE_ROW = 6,
    SQUARED_RUNS = 4096,

    /* Short, far runs of a box are prefetched from this traffic on, so many ahead (plans). */
    PREFETCHED_BYTES = 32 << 10,
    ROWS_AHEAD = 12,
    /* What passes at a time between two layouts; and if one has tiles, which need many rows. */
    NEAR_BOUNCE_BYTES = 16 << 10,
    BOUNCE_BYTES = 256 << 10,

    /* How much to convert to external32 at a time; and if it has tiles, which need many rows. */
    CONVERTED_BYTES = 32 << 10,
    CONVERTED_TILES = 1 << 20,
    /* Runs of this length are converted where they lie (interior, triangle). */
    CONVERTED_RUN = 1024,
};

#define INLINE static inline __attribute__((always_inline))

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }

#endif
