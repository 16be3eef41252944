/* Moves a strided layout tile by tile. */
#ifndef CONVERTOR_TILES_H
#define CONVERTOR_TILES_H

#include "planes.h"
#include "runs.h"
#include "strips.h"

typedef struct {
    Tiling tiling;
    Strips strips;
    /* To be streamed, a tile is put together here. Otherwise it is null. */
    char *buffer;
    int64_t in_buffer[2][TILE_SIDE];
    /* A tile is moved once the next is known, whose lines are prefetched meanwhile. */
    char *now[2], *next[2];
    Lines lines[2];
    int64_t fetched[2], lead[2];
    int64_t first[MOST_AXES], count[MOST_AXES]; /* the tiles that `cover` has, along each axis */
} Tiles;

/* Prefetches into L2 what is due once `done` of the `count` entries across have been moved. */
INLINE void fetch_ahead(Tiles *t, int end, int64_t done, int64_t count)
{
    const int64_t lines = t->lines[end].count, *offsets = t->lines[end].offsets;
    if (!lines)
        return;
    int64_t due = (uint32_t)(lines * done) / (uint32_t)count + t->lead[end], i = t->fetched[end];
    for (; i < lesser(due, lines); i++)
        __builtin_prefetch(t->now[end] + offsets[i], 0, 2);
    for (; i < due; i++)
        __builtin_prefetch(t->next[end] + offsets[i - lines], 0, 2);
    t->fetched[end] = done == count ? i - lines : i;
}

static void stream_buffer(const Tiles *t)
{
    const Side *rows = &t->tiling.sides[TO], *columns = &t->tiling.sides[FROM];
    int64_t length = rows->stretch * t->tiling.run->size;
    for (int64_t j = 0; j < columns->count; j++)
        for (int64_t i = 0; i < rows->count; i += rows->stretch) {
            int64_t offset = columns->offsets[TO][j] + rows->offsets[TO][i];
            prefetch_ends(t->next[TO] + offset, length);
            stream_bytes(t->now[TO] + offset,
                         t->buffer + t->in_buffer[FROM][j] + t->in_buffer[TO][i], length);
        }
}

/* Moves the tile that has waited, and makes this one wait. */
static void hand_over(Tiles *t, char *to, char *from)
{
    t->now[TO] = t->next[TO], t->now[FROM] = t->next[FROM];
    t->next[TO] = to, t->next[FROM] = from;
    if (!t->now[TO])
        return;
    for (int64_t i = 0, count = t->strips.across.count; i < count;) {
        i = t->strips.loop(&t->strips, t->buffer ? t->buffer : t->now[TO], t->now[FROM], i);
        fetch_ahead(t, FROM, i, count), fetch_ahead(t, TO, i, count);
    }
    if (t->buffer)
        stream_buffer(t);
}

/* Halves the tiles along their longest axis, so that those near in time share lines and pages at
 * both ends. Of `total` tiles, only those from `first` to `last` are this thread's. */
static void cover(Tiles *t, int64_t total, int64_t first, int64_t last)
{
    const Axis *axes = t->tiling.axes;
    if (last <= 0 || first >= total)
        return;
    if (total == 1) {
        char *to = t->tiling.base[TO], *from = t->tiling.base[FROM];
        for (int i = 0; i < t->tiling.rank; i++) {
            int64_t item = first_item(&axes[i], t->first[i]);
            to += item * axes[i].stride[TO], from += item * axes[i].stride[FROM];
        }
        hand_over(t, to, from);
        return;
    }
    int cut = 0;
    int64_t longest = -1;
    for (int i = 0; i < t->tiling.rank; i++) {
        int64_t stride = lesser(magnitude(axes[i].stride[TO]), magnitude(axes[i].stride[FROM]));
        int64_t length = (t->count[i] - 1) * axes[i].step * stride;
        if (t->count[i] > 1 && length > longest)
            cut = i, longest = length;
    }
    int64_t count = t->count[cut], half = count / 2, before = total / count * half;
    t->count[cut] = half;
    cover(t, before, first, last);
    t->first[cut] += half, t->count[cut] = count - half;
    cover(t, total - before, first - before, last - before);
    t->first[cut] -= half, t->count[cut] = count;
}

INLINE Edge edge_of(const Side *side)
{
    return (Edge){side->count, side->row, side->stretch, side->offsets[TO], side->offsets[FROM]};
}

/* `count` items of a tiled node. Its large frame must stay out of the walker's recursion. */
LOOP move_tiles(const Walk *w, const Node *node, char *user, int64_t count)
{
    _Alignas(LINE) char buffer[TILE_BYTES + 2 * LINE * TILE_SIDE];
    Tiles t;
    read_axes(&t.tiling, node, count, user, w->packed, w->packing);
    if (!w->cold && w->shares == 1 && suits_planes(&t.tiling)) {
        move_planes(&t.tiling, t.tiling.rank, t.tiling.base[TO], t.tiling.base[FROM]);
        return;
    }
    plan_tiles(&t.tiling, w->cold);
    Edge rows = edge_of(&t.tiling.sides[TO]), columns = edge_of(&t.tiling.sides[FROM]);
    int64_t size = t.tiling.run->size;

    t.buffer = t.next[TO] = t.next[FROM] = NULL;
    if (w->streaming && rows.stretch * size >= STREAMED_RUN) {
        /* An odd number of lines, which spreads the columns over the cache's sets. */
        int64_t pitch = (rows.count * size + LINE - 1) / LINE * LINE | LINE;
        for (int64_t i = 0; i < rows.count; i++)
            t.in_buffer[TO][i] = i * size;
        for (int64_t j = 0; j < columns.count; j++)
            t.in_buffer[FROM][j] = j * pitch;
        t.buffer = buffer, rows.to = t.in_buffer[TO], columns.to = t.in_buffer[FROM];
    }
    plan_strips(&t.strips, t.tiling.run, rows, columns);

    for (int end = TO; end <= FROM; end++) {
        t.lines[end].count = t.fetched[end] = 0;
        if (w->cold && !(end == TO && t.buffer))
            list_lines(&t.lines[end], &t.tiling, end);
        t.lead[end] = lesser(t.lines[end].count, t.buffer ? TILE_AHEAD : TILE_LINES);
    }

    int64_t total = 1;
    for (int i = 0; i < t.tiling.rank; i++)
        t.first[i] = 0, total *= t.count[i] = tiles_along(&t.tiling.axes[i]);
    cover(&t, total, total * w->share / w->shares, total * (w->share + 1) / w->shares);
    hand_over(&t, t.next[TO], t.next[FROM]);
}

#endif
