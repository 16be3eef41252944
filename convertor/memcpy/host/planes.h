/* Moves a permuted layout that is in the cache plane by plane, which needs none of a tile's tables.
 *
 * A plane's rows are written one after another. Each reads a run from each of some lines, which
 * must stay in L1 until the next rows have read the rest of them.
 */
#ifndef CONVERTOR_PLANES_H
#define CONVERTOR_PLANES_H

#include "loops.h"
#include "tiling.h"

/* Whether a layout from `read_axes` is better moved so than in tiles. */
INLINE bool suits_planes(const Tiling *t)
{
    const Axis *row = &t->axes[0], *column = &t->axes[1];
    int64_t size = t->run->size, stride = magnitude(row->stride[FROM]), runs = 1;
    if (row->count < PLANE_ROW)
        return false;
    /* Lines a power of two apart compete for few of the cache's sets. */
    int64_t room_for_run = lesser(PAGE, greater(stride & -stride, lesser(stride, LINE)));
    if (row->count > l1_bytes() / greater(1, room_for_run))
        return false;
    for (int i = 0; i < t->rank; i++)
        runs *= t->axes[i].count;
    bool has_squares = size < WIDE_RUN && magnitude(row->stride[TO]) == size &&
                       magnitude(column->stride[FROM]) == size;
    return !has_squares || runs < SQUARED_RUNS;
}

LOOP move_plane(char *to, const char *from, const Axis *row, const Axis *column, int64_t length)
{
    const int64_t count = row->count, to_stride = row->stride[TO], from_stride = row->stride[FROM];
    const int64_t to_pitch = column->stride[TO], from_pitch = column->stride[FROM];
#define EACH(statement)                                                                 \
    for (int64_t rows = column->count; rows--; to += to_pitch, from += from_pitch) {    \
        char *here = to;                                                                \
        const char *there = from;                                                       \
        ROW(count, statement, here += to_stride, there += from_stride)                  \
    }
#define EXACT(width) EACH(memcpy(here, there, width))
#define PAIR(width) EACH(copy_ends(here, there, length, width))
    BY_LENGTH(EXACT, PAIR, EACH(copy_bytes(here, there, length)))
#undef EACH
#undef EXACT
#undef PAIR
}

/* The planes of the first two axes, along those before `rank`. */
static void move_planes(const Tiling *t, int rank, char *to, const char *from)
{
    if (rank == 2) {
        move_plane(to, from, &t->axes[0], &t->axes[1], t->run->size);
        return;
    }
    const Axis *axis = &t->axes[rank - 1];
    for (int64_t i = 0; i < axis->count; i++)
        move_planes(t, rank - 1, to + i * axis->stride[TO], from + i * axis->stride[FROM]);
}

#endif
