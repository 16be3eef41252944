/* The loops that move a strip of a tile: a few entries of one edge, along all of the other. */
#ifndef CONVERTOR_STRIPS_H
#define CONVERTOR_STRIPS_H

#include "loops.h"
#include "shuffles.h"
#include "squares.h"
#include "tiling.h"

/* A side of a tile, with the offsets that the loops use. */
typedef struct {
    int64_t count, row, stretch;
    const int64_t *to, *from;
} Edge;

typedef struct Strips Strips;
/* Moves the strip that begins at entry i of `across`, and returns where the next does. */
typedef int64_t Loop(const Strips *strips, char *to, char *from, int64_t i);

struct Strips {
    Loop *loop;
    Edge across, along;
    int64_t size; /* of a run */
    Shuffle shuffle;
    int64_t squares, starts[TILE_SIDE]; /* of the squares in a strip */
};

#define EACH_OF(k, count) _Pragma("GCC unroll 4") for (int k = 0; k < (count); k++)

/* Run by run. Up to four entries share each look-up, and leave no register spare. */
static int64_t by_runs(const Strips *s, char *to, char *from, int64_t i)
{
    const int64_t length = s->size, left = s->across.count - i;
    const int64_t *heres = s->along.to + s->along.count, *theres = s->along.from + s->along.count;
#define STRIP(few, copy, ...)                                                                     \
    if (left >= few) {                                                                            \
        char *tos[few], *froms[few];                                                              \
        EACH_OF(k, few) tos[k] = to + s->across.to[i + k];                                        \
        EACH_OF(k, few) froms[k] = from + s->across.from[i + k];                                  \
        EACH_OF(k, few) __asm__("" : "+r"(tos[k]), "+r"(froms[k])); /* or it redoes the sums */   \
        for (int64_t j = -s->along.count; j; j++) {                                               \
            int64_t here = heres[j], there = theres[j];                                           \
            EACH_OF(k, few) copy(tos[k] + here, froms[k] + there, __VA_ARGS__);                   \
        }                                                                                         \
        return i + few;                                                                           \
    }
#define EXACT(width) \
    STRIP(4, memcpy, width) STRIP(3, memcpy, width) STRIP(2, memcpy, width) STRIP(1, memcpy, width)
#define PAIR(width) STRIP(2, copy_ends, length, width) STRIP(1, copy_ends, length, width)
    BY_LENGTH(EXACT, PAIR, STRIP(1, copy_bytes, length))
#undef STRIP
#undef EXACT
#undef PAIR
    return i;
}

/* Where the square for entry i begins. The last of a stretch overlaps the one before. */
INLINE int64_t square_at(const Edge *edge, int64_t i, int64_t side)
{
    return lesser(i, i - (uint32_t)i % (uint32_t)edge->stretch + edge->stretch - side);
}

#define BY_SQUARES(size, side, stacked)                                                          \
    static int64_t by_squares_##size##_##side##_##stacked(const Strips *s, char *to, char *from, \
                                                          int64_t i)                             \
    {                                                                                            \
        int64_t rows[stacked * side];                                                            \
        i = square_at(&s->across, i, stacked * side), to += s->across.to[i];                     \
        memcpy(rows, s->across.from + i, sizeof rows);                                           \
        const int64_t *tos = s->along.to, *froms = s->along.from, *end = s->starts + s->squares; \
        for (const int64_t *j = s->starts; j < end; j++)                                         \
            transpose_square(to, tos + *j, from + froms[*j], rows, size, side, stacked);         \
        return i + stacked * side;                                                               \
    }
EACH_SQUARE(BY_SQUARES)
#undef BY_SQUARES

/* Row by row of the first axis along, with shuffles if they are planned. */
static int64_t by_rows(const Strips *s, char *to, char *from, int64_t i)
{
    const Edge along = s->along;
    to += s->across.to[i], from += s->across.from[i];
    for (int64_t j = 0; j < along.count; j += along.row) {
        char *here = to + along.to[j], *there = from + along.from[j];
        int64_t done = 0;
        if (s->shuffle.items)
            done = along.to[1] == s->size ? shuffle_items(&s->shuffle, there, here, along.row, true)
                                          : shuffle_items(&s->shuffle, here, there, along.row, false);
        if (done < along.row)
            copy_near(here + along.to[done], along.to[1], there + along.from[done], along.from[1],
                      along.row - done, s->size);
    }
    return i + 1;
}

INLINE bool use(Strips *s, Loop *loop, Edge across, Edge along)
{
    s->loop = loop, s->across = across, s->along = along;
    return true;
}

/* For an edge whose first axis is contiguous at one end, and has small steps at the other. */
static bool try_shuffles(Strips *s, const Node *run, Edge across, Edge along)
{
    if (along.row < SHUFFLED_ROW || (along.to[1] != s->size && along.from[1] != s->size))
        return false;
    bool gathering = along.to[1] == s->size;
    plan_shuffle(&s->shuffle, run, gathering ? along.from[1] : along.to[1], along.row, gathering);
    return s->shuffle.items && use(s, by_rows, across, along);
}

__attribute__((unused)) /* without vectors */
static bool try_squares(Strips *s, Edge rows, Edge columns, int side, int stacked, Loop *loop)
{
    if (rows.stretch < stacked * side || columns.stretch < side)
        return false;
    s->squares = 0;
    for (int64_t end = columns.stretch; end <= columns.count; end += columns.stretch)
        for (int64_t j = end - columns.stretch; j < end; j += side)
            s->starts[s->squares++] = lesser(j, end - side);
    return use(s, loop, rows, columns);
}

/* Chooses the loop for a tile whose `rows` are its TO side. */
static void plan_strips(Strips *s, const Node *run, Edge rows, Edge columns)
{
    s->size = run->size, s->shuffle.items = 0;
    if (try_shuffles(s, run, columns, rows) || try_shuffles(s, run, rows, columns))
        return;
    /* Wide runs are bound by their stores, which are quickest one after another. */
    bool in_order = s->size >= WIDE_RUN && rows.row >= LONG_ROW;
#define TRY(width, side, stacked)                                                              \
    if (s->size == width && !(in_order && columns.stretch < SHORT_ROW) &&                      \
        try_squares(s, rows, columns, side, stacked, by_squares_##width##_##side##_##stacked)) \
        return;
    EACH_SQUARE(TRY)
#undef TRY
    if (in_order)
        use(s, by_rows, columns, rows);
    else if (columns.count >= lesser(LEAST_SIDE, rows.count))
        use(s, by_runs, rows, columns); /* so that neighbours are written together */
    else
        use(s, by_runs, columns, rows);
}

#endif
