/* Walks a layout, and hands its runs to the loops. The file that includes this names it MOVE.
 *
 * It prefetches about AHEAD_BYTES ahead of the copy, since the processor cannot foresee what
 * lies beyond a gap. For that, each node is told what to prefetch as it runs out: `then`.
 */
#include "batches.h"
#include "tiles.h"

static void walk(Walk *w, const Node *node, char *user, int64_t start, int64_t stop, char *then);

INLINE void move_item(Walk *w, const Node *item, Items items, int64_t i, int64_t start,
                      int64_t stop)
{
    walk(w, item, place(items.places, i), start, stop, item_at(items, i + 1));
}

/* A fragment of equal items: the end of one, whole ones, and the beginning of another. */
static void move_items(Walk *w, const Node *node, char *user, int64_t count, int64_t start,
                       int64_t stop, char *then)
{
    const int64_t *table = node->kind == TABLE ? node->displacements : NULL;
    Items items = {{user, node->stride, table}, count, then};
    const Node *item = node->child;
    int64_t first = start ? start / item->size : 0, inside = start - first * item->size;
    int64_t end = stop == items.count * item->size ? items.count : stop / item->size;
    int64_t rest = stop - end * item->size;
    if (inside)
        move_item(w, item, items, first, inside, first == end ? rest : item->size), first++;
    if (first > end)
        return;

    if (moves_in_tiles(node, end - first)) {
        move_tiles(w, node, place(items.places, first), end - first);
        w->packed += (end - first) * item->size;
    } else if (is_flat(w, item)) {
        move_flat_items(w, node, items, first, end);
    } else if (is_short_row(w, item)) {
        move_short_rows(w, node, items, first, end);
    } else if (item->kind == RUN) {
        int64_t ahead = lesser(node->ahead, items.count);
        for (int64_t i = first; i < end; i++)
            move_run(w, place(items.places, i), item->size, item_at(items, i + ahead));
    } else {
        int64_t ahead = lesser(node->ahead, items.count);
        for (int64_t i = first; i < end; i++)
            walk(w, item, place(items.places, i), 0, item->size, item_at(items, i + ahead));
    }
    if (rest)
        move_item(w, item, items, end, 0, rest);
}

static void move_blocks(Walk *w, const Node *node, char *user, int64_t start, int64_t stop,
                        char *then)
{
    const int64_t *starts = node->starts, *displacements = node->displacements;
    bool contiguous = has_contiguous_blocks(node);
    for (int64_t block = block_at(node, start); start < stop; block++) {
        char *origin = user + displacements[block];
        int64_t from = start - starts[block];
        start = lesser(starts[block + 1], stop);
        int64_t to = start - starts[block];
        char *next = block + 1 < node->count ? user + displacements[block + 1] : then;
        if (contiguous) {
            int64_t ahead = block + BLOCKS_AHEAD;
            if (w->cold && ahead < node->count) {
                int64_t last = lesser(starts[ahead + 1] - starts[ahead] - 1, 2 * LINE);
                for (int half = 0; half <= 2; half++)
                    prefetch(user + displacements[ahead] + half * last / 2);
            }
            move_run(w, origin + from, to - from, next);
        } else if (node->kind == SEQUENCE) {
            walk(w, node->children[block], origin, from, to, next);
        } else {
            int64_t count = (starts[block + 1] - starts[block]) / node->child->size;
            move_items(w, node, origin, count, from, to, next);
        }
    }
}

static void walk(Walk *w, const Node *node, char *user, int64_t start, int64_t stop, char *then)
{
    if (node->kind == RUN) {
        move_run(w, user + start, stop - start, then);
    } else if (node->kind == REPEAT || node->kind == TABLE) {
        move_items(w, node, user, node->count, start, stop, then);
    } else {
        move_blocks(w, node, user, start, stop, then);
    }
}

void MOVE(const Fragment *fragment, Method method)
{
    const Node *layout = fragment->layout;
    /* A store that straddles two pages would wait for all streamed lines to reach the memory. */
    char pages[2 * PAGE];
    Walk w;
    w.packed = fragment->packed, w.packing = fragment->packing, w.target = NULL;
    w.shuffled = w.met = NULL;
    w.cold = method.cold, w.streaming = method.streaming, w.by_lines = method.by_lines;
    w.share = method.share, w.shares = method.shares;
    w.buffer = pages + -(uintptr_t)pages % PAGE;

    int64_t start = fragment->start;
    if (w.streaming && fragment->packing && !layout->has_tiles) { /* tiles stream by themselves */
        start += lesser(to_next_line(w.packed), fragment->stop - start);
        if (start > fragment->start)
            walk(&w, layout, fragment->user, fragment->start, start, NULL);
        w.target = w.packed, w.packed = w.buffer;
    }
    if (start < fragment->stop)
        walk(&w, layout, fragment->user, start, fragment->stop, NULL);
    if (w.target)
        memcpy(w.target, w.buffer, (size_t)(w.packed - w.buffer));
    if (w.streaming)
        finish_streaming();
}
