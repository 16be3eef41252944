/* The loop over the rows of a copy, and its instances for plain bytes. The file that includes this
 * names the function that chooses among those BYTE_LOOP. */
#ifndef CONVERTOR_ROWS_H
#define CONVERTOR_ROWS_H

#include "copies.h"
#include "loops.h"

/* Where to prefetch, from a run of one side. Of two twins, the lower one's end and the higher one's
 * beginning suffice: at the two ends of an array's rows, those enclose all that lies between. */
typedef struct {
    int64_t first, last;
} Ahead;

INLINE Ahead ahead_of(const Rows *rows, int64_t stride, int64_t twin)
{
    int64_t later = rows->ahead * stride;
    return (Ahead){later + greater(0, twin), later + lesser(0, twin) + rows->length - 1};
}

/* Calls RUN(to, from) for each run of strided rows. The prefetches are on the sparser side. */
#define EACH_STRIDED(RUN)                                                                    \
    {                                                                                        \
        const int64_t to_stride = rows->to_stride, from_stride = rows->from_stride;          \
        const int64_t to_twin = rows->to_twin, from_twin = rows->from_twin;                  \
        int64_t count = rows->count;                                                         \
        if (rows->ahead) {                                                                   \
            const bool reads_far = magnitude(from_stride) > magnitude(to_stride);            \
            const int64_t stride = reads_far ? from_stride : to_stride;                      \
            const Ahead ahead = ahead_of(rows, stride, reads_far ? from_twin : to_twin);     \
            const bool has_twin = rows->has_twin;                                            \
            for (const char *far = reads_far ? from : to; count--; far += stride) {          \
                prefetch(far + ahead.first), prefetch(far + ahead.last);                     \
                RUN(to, from);                                                               \
                if (has_twin)                                                                \
                    RUN(to + to_twin, from + from_twin);                                     \
                to += to_stride, from += from_stride;                                        \
            }                                                                                \
        } else if (rows->has_twin) {                                                         \
            for (; count--; to += to_stride, from += from_stride) {                          \
                RUN(to, from);                                                               \
                RUN(to + to_twin, from + from_twin);                                         \
            }                                                                                \
        } else {                                                                             \
            for (; count--; to += to_stride, from += from_stride)                            \
                RUN(to, from);                                                               \
        }                                                                                    \
    }

/* The loops for each class of length are functions, so that none pays for the others' registers. */
#define BYTE_ROWS(name, RUN)                                    \
    LOOP name(char *to, const char *from, const Rows *rows)     \
    {                                                           \
        __attribute__((unused)) int64_t length = rows->length;  \
        EACH_STRIDED(RUN)                                       \
    }

#define STREAM_RUN(to, from) stream_bytes(to, from, length)
#define LONG_RUN(to, from) copy_bytes(to, from, length)
BYTE_ROWS(stream_rows, STREAM_RUN)
BYTE_ROWS(copy_long_rows, LONG_RUN)

#define EXACT_RUN(to, from) memcpy(to, from, width)
#define PAIR_RUN(to, from) copy_ends(to, from, length, width)
#define SHORT_ROWS(bytes)                                              \
    LOOP copy_exact_##bytes(char *to, const char *from, const Rows *rows) \
    {                                                                  \
        enum { width = bytes };                                        \
        EACH_STRIDED(EXACT_RUN)                                        \
    }                                                                  \
    LOOP copy_pair_##bytes(char *to, const char *from, const Rows *rows)  \
    {                                                                  \
        enum { width = bytes };                                        \
        const int64_t length = rows->length;                           \
        EACH_STRIDED(PAIR_RUN)                                         \
    }
SHORT_ROWS(1) SHORT_ROWS(2) SHORT_ROWS(4) SHORT_ROWS(8) SHORT_ROWS(16) SHORT_ROWS(32)

RowLoop *BYTE_LOOP(const Rows *rows)
{
    const int64_t length = rows->length;
#define EXACT(width) return copy_exact_##width;
#define PAIR(width) return copy_pair_##width;
    BY_LENGTH(EXACT, PAIR,
              return rows->streaming && length >= STREAMED_RUN ? stream_rows : copy_long_rows;)
#undef EXACT
#undef PAIR
}

#endif
