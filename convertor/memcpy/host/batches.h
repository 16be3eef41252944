/* Many equal items, each a short run or a few, moved in batches. */
#ifndef CONVERTOR_BATCHES_H
#define CONVERTOR_BATCHES_H

#include "engine.h"
#include "loops.h"
#include "runs.h"

/* The copies of a node's child, and where like ones are guessed to follow. */
typedef struct {
    Places places;
    int64_t count;
    char *then;
} Items;

/* Where item i stands. Past the last, it guesses that like ones follow. */
INLINE char *item_at(Items items, int64_t i)
{
    if (i < items.count)
        return place(items.places, i);
    items.places.base = items.then;
    return items.then ? place(items.places, i - items.count) : NULL;
}

/* Whether copies of `item` move in batches: it is short, and one run or a few. */
INLINE bool is_flat(const Walk *w, const Node *item)
{
    if (item->kind == RUN)
        return item->size < BATCH_BYTES && !streams(w, item->size);
    return item->size < BATCH_BYTES && has_contiguous_blocks(item) && item->count <= FEW_RUNS;
}

/* How the lines of a batch are fetched early. */
typedef enum { NOT_AT_ALL, AS_A_RANGE, RUN_BY_RUN } Prefetch;

INLINE bool shuffles(const Walk *w, const Node *node)
{
    return w->shuffled == node && w->shuffle.items;
}

INLINE Prefetch prefetch_for(const Walk *w, const Node *node, int64_t count)
{
    int64_t stride = magnitude(node->stride);
    if (w->cold && (node->kind == TABLE || stride > NEAR_STRIDE))
        return RUN_BY_RUN;
    /* On a long row the processor's own prefetcher keeps up, unless a fast loop reads from memory.
     * From L3, ours would cost two fifths (collectives). */
    bool keeps_up = !w->streaming || (stride <= TINY_STRIDE && !shuffles(w, node));
    bool foreseen = keeps_up && count * stride >= PAGE;
    return w->cold && !foreseen ? AS_A_RANGE : NOT_AT_ALL;
}

/* Moves `count` flat items, and prefetches as many from `later`. */
INLINE void move_batch(Walk *w, const Node *node, Places places, Places later, int64_t count,
                       Prefetch how)
{
    const Node *item = node->child;
    char *packed = w->packed;
    int64_t span = item->high - item->low;
    if (how == AS_A_RANGE && span <= NEAR_STRIDE)
        prefetch_runs(later.base + item->low, node->stride, count, span);
    if (shuffles(w, node)) {
        int64_t done = shuffle_items(&w->shuffle, places.base, packed, count, w->packing);
        places = skipping(places, done), packed += done * item->size, count -= done;
    }
    for (int64_t run = 0; count && run < item->count; run++) {
        int64_t offset = item->displacements[run];
        int64_t length = item->starts[run + 1] - item->starts[run];
        char *first = packed + item->starts[run];
        if (how == AS_A_RANGE && span > NEAR_STRIDE)
            prefetch_runs(later.base + offset, node->stride, count, length);
        if (how == RUN_BY_RUN)
            move_far_runs(shifted(places, offset), shifted(later, offset), first, item->size, count,
                          length, w->packing);
        else if (places.displacements)
            move_listed_runs(shifted(places, offset), first, item->size, count, length, w->packing);
        else if (w->packing)
            copy_near(first, item->size, places.base + offset, node->stride, count, length);
        else
            copy_near(places.base + offset, node->stride, first, item->size, count, length);
    }
}

/* A plan is repaid by many items, or by a node that the walk keeps coming back to. */
INLINE void consider_shuffle(Walk *w, const Node *node, int64_t count)
{
    int64_t row = node->kind == REPEAT ? node->count : count;
    bool recurs = count >= SHUFFLED_ITEMS || w->met == node;
    bool is_long = row * node->child->count >= SHUFFLED_ROW_RUNS;
    if (node->kind != TABLE && recurs && is_long && w->shuffled != node) {
        plan_shuffle(&w->shuffle, node->child, node->stride, row, w->packing);
        w->shuffled = node;
    }
    w->met = node;
}

/* Whether a node is a row of flat items that makes no more than one batch. */
INLINE bool is_short_row(const Walk *w, const Node *node)
{
    if (node->kind != REPEAT || !is_flat(w, node->child))
        return false;
    if (!w->cold && !w->target && node->child->count == 1) /* then nothing limits a batch */
        return true;
    if (magnitude(node->stride) <= NEAR_STRIDE)
        return node->count <= node->batch;
    return node->count <= FAR_ROW && node->child->count == 1 && !w->target;
}

/* Each row prefetches a later one. */
static void move_short_rows(Walk *w, const Node *node, Items rows, int64_t first, int64_t end)
{
    const Node *row = node->child;
    consider_shuffle(w, row, (end - first) * row->count);
    bool plain = node->kind != TABLE && row->child->kind == RUN && !shuffles(w, row);
    Prefetch how = magnitude(row->stride) <= NEAR_STRIDE ? AS_A_RANGE : RUN_BY_RUN;
    int64_t ahead = lesser(node->ahead, rows.count);
    if (plain && (!w->cold || how == AS_A_RANGE)) {
        int64_t batch = w->cold || w->target ? node->batch : end;
        for (int64_t i = first, count; i < end; i += count) {
            count = lesser(batch, end - i);
            for (int64_t k = 0; w->cold && k < count; k++) {
                const char *later = item_at(rows, i + k + ahead);
                if (later)
                    prefetch_runs(later, row->stride, row->count, row->child->size);
            }
            move_near_rows(place(rows.places, i), node->stride, count, row->stride, row->count,
                           w->packed, row->child->size, w->packing);
            advance(w, count * row->size);
        }
        return;
    }
    for (int64_t i = first; i < end; i++) {
        char *later = w->cold ? item_at(rows, i + ahead) : NULL;
        move_batch(w, row, strided(place(rows.places, i), row->stride), strided(later, row->stride),
                   row->count, later ? how : NOT_AT_ALL);
        advance(w, row->size);
    }
}

static void move_flat_items(Walk *w, const Node *node, Items items, int64_t first, int64_t end)
{
    const Node *item = node->child;
    consider_shuffle(w, node, end - first);
    Prefetch how = prefetch_for(w, node, items.count);
    int64_t batch = node->batch;
    if (item->count > 1)
        batch = lesser(greater(batch, FEW_RUNS), BATCH_BYTES / item->size);
    else if (how != AS_A_RANGE) /* then only the buffer limits it */
        batch = w->target ? BATCH_BYTES / item->size : end;
    int64_t ahead = w->cold ? lesser(node->ahead, items.count) : 0;
    int64_t turn = items.count - ahead; /* from here on, what lies ahead is past the last item */
    Places beyond = items.places;
    beyond.base = items.then ? items.then : beyond.base;

    for (int64_t i = first, count; i < end; i += count) {
        count = lesser(batch, (i < turn ? lesser(turn, end) : end) - i);
        Places later = i < turn ? skipping(items.places, i + ahead) : skipping(beyond, i - turn);
        move_batch(w, node, skipping(items.places, i), later, count, how);
        advance(w, count * item->size);
    }
}

#endif
