/* Moves a fragment to or from external32. */
#include <stdatomic.h>
#include <stdlib.h>

#include "engine.h"
#include "lines.h"
#include "pool.h"

typedef struct {
    char *at;
    int64_t length;
} Bytes;

/* The rest of the run that holds a packed position. */
static Bytes run_at(const Node *node, char *user, int64_t position)
{
    while (node->kind != RUN) {
        if (node->kind == RAGGED || node->kind == SEQUENCE) {
            int64_t block = block_at(node, position), left = node->starts[block + 1] - position;
            user += node->displacements[block], position -= node->starts[block];
            if (node->kind == SEQUENCE) {
                node = node->children[block];
                continue;
            }
            if (node->stride == 1 && node->child->size == 1)
                return (Bytes){user + position, left};
        }
        int64_t item = position / node->child->size;
        user += node->kind == TABLE ? node->displacements[item] : item * node->stride;
        position -= item * node->child->size, node = node->child;
    }
    return (Bytes){user + position, node->size - position};
}

/* In one pass, which overlaps the reading with the writing. No period may lie in two runs. */
static bool convert_in_place(Fragment w, const Pattern *pattern, bool streaming)
{
    bool fits = true;
    for (Bytes next = run_at(w.layout, w.user, w.start); w.start < w.stop;) {
        Bytes run = {next.at, lesser(next.length, w.stop - w.start)};
        w.start += run.length;
        if (w.start < w.stop) {
            next = run_at(w.layout, w.user, w.start);
            prefetch_ends(next.at, next.length);
        }
        int64_t periods = run.length / pattern->native;
        prefetch(w.packed + 2 * periods * pattern->external);
        fits &= path_in_use()->convert(pattern, run.at, w.packed, periods, w.packing, streaming);
        w.packed += periods * pattern->external;
    }
    return fits;
}

/* Packs a few periods at a time into a buffer that stays in the cache, and converts them from
 * there; or the other way round. */
static bool convert_through_buffer(Fragment w, const Pattern *pattern, bool streaming)
{
    _Alignas(LINE) char stack[CONVERTED_BYTES];
    int64_t wanted = lesser(CONVERTED_TILES, w.stop - w.start);
    char *heap = w.layout->has_tiles && wanted > CONVERTED_BYTES ? malloc((size_t)wanted) : NULL;
    int64_t room = heap ? wanted : CONVERTED_BYTES;
    Fragment part = {w.layout, w.user, heap ? heap : stack, 0, w.start, w.packing};

    bool fits = true;
    while (part.stop < w.stop) {
        int64_t periods = lesser(room, w.stop - part.stop) / pattern->native;
        part.start = part.stop, part.stop += periods * pattern->native;
        if (w.packing)
            move_fragment(&part, 1);
        fits &= path_in_use()->convert(pattern, part.packed, w.packed, periods, w.packing,
                                       streaming && w.packing);
        if (!w.packing)
            move_fragment(&part, 1);
        w.packed += periods * pattern->external;
    }
    free(heap);
    return fits;
}

static bool convert(Fragment w, const Pattern *pattern, bool streaming)
{
    bool one_number = pattern->count == 1 && pattern->spans->count == 1;
    bool long_runs = w.layout->kind == RUN || (one_number && w.layout->run >= CONVERTED_RUN);
    bool fits = (long_runs ? convert_in_place : convert_through_buffer)(w, pattern, streaming);
    if (streaming)
        finish_streaming();
    return fits;
}

typedef struct {
    Fragment fragment;
    const Pattern *pattern;
    int64_t periods; /* in a piece */
    bool streaming;
    atomic_bool *fits;
} Pieces;

static void convert_piece(const void *job, int64_t i)
{
    const Pieces *pieces = job;
    int64_t length = pieces->periods * pieces->pattern->native;
    Fragment piece = pieces->fragment;
    piece.packed += i * pieces->periods * pieces->pattern->external;
    piece.start += i * length, piece.stop = piece.start + lesser(length, piece.stop - piece.start);
    if (!convert(piece, pieces->pattern, pieces->streaming))
        atomic_store(pieces->fits, false);
}

bool convert_fragment(const Fragment *w, const Pattern *pattern, int threads)
{
    bool streaming = method_for(w).streaming;
    if (threads == 1)
        return convert(*w, pattern, streaming);
    atomic_bool fits = true;
    int64_t periods = (w->stop - w->start) / pattern->native;
    Pieces pieces = {*w, pattern, (periods - 1) / threads + 1, streaming, &fits};
    run_tasks(convert_piece, &pieces, (periods - 1) / pieces.periods + 1, threads);
    return fits;
}
