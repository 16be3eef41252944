/* Walks a layout, and hands its runs to the copy loops in batches. */
#include "engine.h"

#include "loops.h"

/* A child of at most this many runs moves run by run over a batch of items, not item by item. */
#define FEW_RUNS 16
#define BATCH 32

static void walk(const Node *node, char *user, char *packed, int64_t start, int64_t stop,
                 bool packing);

static int64_t block_at(const Node *node, int64_t position)
{
    int64_t low = 0, high = node->count - 1;
    while (position && low < high) {
        int64_t middle = (low + high + 1) / 2;
        if (node->starts[middle] <= position)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static bool has_contiguous_blocks(const Node *node)
{
    return node->kind == RAGGED && node->stride == 1 && node->child->size == 1;
}

static void move_whole_items(const Node *item, Places places, char *packed, int64_t count,
                             bool packing)
{
    if (item->kind == RUN) {
        move_runs(places, packed, item->size, count, item->size, packing);
    } else if (has_contiguous_blocks(item) && item->count <= FEW_RUNS) {
        for (int64_t done = 0; done < count; done += BATCH)
            for (int64_t run = 0; run < item->count; run++) {
                Places batch = skipping(places, done);
                batch.base += item->displacements[run];
                move_runs(batch, packed + done * item->size + item->starts[run], item->size,
                          lesser(BATCH, count - done), item->starts[run + 1] - item->starts[run],
                          packing);
            }
    } else {
        for (int64_t i = 0; i < count; i++)
            walk(item, place(places, i), packed + i * item->size, 0, item->size, packing);
    }
}

/* A window of equal items: the end of one, whole ones, and the beginning of another. */
static void move_items(const Node *item, Places places, char *packed, int64_t start, int64_t stop,
                       bool packing)
{
    int64_t next = start ? start / item->size : 0, inside = start - next * item->size;
    if (inside) {
        int64_t length = lesser(item->size - inside, stop - start);
        walk(item, place(places, next++), packed, inside, inside + length, packing);
        packed += length, start += length;
    }
    int64_t whole = (stop - start) / item->size, rest = (stop - start) % item->size;
    if (whole)
        move_whole_items(item, skipping(places, next), packed, whole, packing);
    if (rest)
        walk(item, place(places, next + whole), packed + whole * item->size, 0, rest, packing);
}

static void move_blocks(const Node *node, char *user, char *packed, int64_t start, int64_t stop,
                        bool packing)
{
    bool contiguous = has_contiguous_blocks(node);
    for (int64_t block = block_at(node, start); start < stop; block++) {
        char *origin = user + node->displacements[block];
        int64_t inside = start - node->starts[block];
        int64_t length = lesser(node->starts[block + 1], stop) - start;
        if (contiguous)
            move_run(origin + inside, packed, length, packing);
        else if (node->kind == SEQUENCE)
            walk(node->children[block], origin, packed, inside, inside + length, packing);
        else
            move_items(node->child, (Places){origin, node->stride, NULL, 0}, packed, inside,
                       inside + length, packing);
        packed += length, start += length;
    }
}

static void walk(const Node *node, char *user, char *packed, int64_t start, int64_t stop,
                 bool packing)
{
    if (node->kind == RUN)
        move_run(user + start, packed, stop - start, packing);
    else if (node->kind == REPEAT || node->kind == TABLE)
        move_items(node->child, (Places){user, node->stride, node->displacements, node->count},
                   packed, start, stop, packing);
    else
        move_blocks(node, user, packed, start, stop, packing);
}

void move_window(const Window *w)
{
    walk(w->layout, w->user, w->packed, w->start, w->stop, w->packing);
}
