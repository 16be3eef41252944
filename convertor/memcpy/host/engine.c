/* Decides how a layout is moved: in what batches, on which path, and by how many threads. */
#include "engine.h"

#include <stddef.h>
#include <unistd.h>

#include "copies.h"
#include "pool.h"
#include "tuning.h"

/* Whether a strided repeat is slow to walk in order: its items share lines, as a transpose's do,
 * or its inner loops are short. */
static bool needs_tiles(const Node *node)
{
    const Node *item = node->child;
    int64_t stride = magnitude(node->stride), span = item->high - item->low;
    if (item->kind == RUN || node->run >= BATCH_BYTES)
        return false;
    bool interleaves = node->run <= stride && stride < TILE_READ && span > greater(stride, LINE);
    if (item->tiled || interleaves)
        return true;
    if (item->kind != REPEAT) /* a small matrix: within a line, it is one shuffle */
        return item->size >= LINE && item->count > SHORT_ROW &&
               item->strided->child->kind == REPEAT;
    bool is_row = item->child->kind != REPEAT;
    return is_row ? item->count < SHORT_ROW : item->size < SMALL_PLANE * node->run;
}

void study_node(Node *node)
{
    double traffic = 0; /* a type may describe more than 2^63 bytes of lines */
    if (node->kind == RUN) {
        traffic = node->size + LINE - 1, node->run = node->size;
        node->strided = node, node->count = 1, node->one_run[1] = node->size;
        node->displacements = node->starts = node->one_run;
    } else if (node->kind == SEQUENCE) {
        node->run = node->size;
        for (int64_t i = 0; i < node->count; i++) {
            node->run = lesser(node->run, node->children[i]->run);
            traffic += node->children[i]->traffic;
            node->has_tiles |= node->children[i]->has_tiles;
        }
    } else {
        int64_t each = node->child->traffic;
        if (node->kind != TABLE)
            each = lesser(each, greater(magnitude(node->stride), node->child->size));
        traffic = (double)each * (node->size / node->child->size);
        traffic += node->kind == RAGGED ? (double)node->count * LINE : 0;
        node->run = has_contiguous_blocks(node) ? node->size / node->count : node->child->run;
        node->batch = greater(1, BATCH_BYTES / each);
        node->ahead = (AHEAD_BYTES - 1) / each + 1;
        if (node->kind == REPEAT && node->child->strided)
            node->strided = node, node->tiled = needs_tiles(node);
        node->has_tiles = node->tiled || node->child->has_tiles;
        bool far = node->kind == TABLE || magnitude(node->stride) > NEAR_STRIDE;
        node->scattered = node->child->size < STREAMED_RUN ? far : node->child->scattered;
    }
    double span = (double)node->high - node->low + LINE - 1;
    traffic = traffic < span ? traffic : span;
    node->traffic = greater(node->size, traffic < 0x1p62 ? (int64_t)traffic : INT64_C(1) << 62);
}

Walker move_portable, move_avx2, move_avx512;
Converter convert_portable, convert_avx2, convert_avx512;
extern const NamedLoop loops_portable[], loops_avx2[];
RowLoop *byte_loop_portable(const Rows *), *byte_loop_avx2(const Rows *);

static const Path paths[] = {
#ifdef __x86_64__
    {"avx512", move_avx512, convert_avx512, loops_avx2, byte_loop_avx2},
    {"avx2", move_avx2, convert_avx2, loops_avx2, byte_loop_avx2},
#endif
    {"portable", move_portable, convert_portable, loops_portable, byte_loop_portable},
    {NULL},
};

static const Path *path;
static int64_t scale; /* divides the sizes at which a move counts as large */
static int64_t l1 = L1_BYTES, l2 = L2_BYTES;

const Path *usable_paths(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2"))
        return paths + 2;
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512vbmi"))
        return paths + 1;
#endif
    return paths;
}

void use_path(const Path *chosen, int64_t by)
{
    path = chosen, scale = by;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l1 = greater(L1_BYTES, sysconf(_SC_LEVEL1_DCACHE_SIZE));
    l2 = greater(L2_BYTES, sysconf(_SC_LEVEL2_CACHE_SIZE));
#endif
}

int64_t l1_bytes(void) { return l1; }

bool counts_as(int64_t nbytes, int64_t threshold)
{
    return nbytes >= threshold || nbytes * scale >= threshold;
}

int64_t threads_for_traffic(double traffic)
{
    double threads = traffic * scale / THREAD_BYTES;
    return threads < 1 ? 1 : threads < INT16_MAX ? (int64_t)threads : INT16_MAX;
}

int64_t useful_threads(const Fragment *w)
{
    if (!counts_as(w->layout->traffic, 2 * THREAD_BYTES))
        return 1;
    return threads_for_traffic((double)(w->stop - w->start) / w->layout->size * w->layout->traffic);
}

Method method_for(const Fragment *w)
{
    const Node *layout = w->layout;
    /* What is written must outgrow the cache. A fragment's buffer is reused, a message's is not. */
    bool streaming = counts_as(w->packing ? w->stop - w->start : layout->size, STREAM_BYTES);
    bool is_sparse = layout->scattered && !layout->has_tiles;
    bool cold = counts_as(layout->traffic, is_sparse ? COLD_BYTES : COLD_FACTOR * l2);
    bool amd = false;
#ifdef __x86_64__
    amd = __builtin_cpu_is("amd");
    /* Streaming the packs of lattice-4d and particles saves a Xeon up to a third, but costs Zen 3
     * a fifth. */
    bool older_amd = amd && path->move != move_avx512 && scale == 1;
    streaming &= !(older_amd && w->packing && is_sparse);
#endif
    /* On face-y the loop gains Zen 3 up to a fifth. It has not been timed on Intel. */
    bool by_lines = (amd || scale > 1) && counts_as(layout->traffic, l2);
    return (Method){cold, streaming, by_lines, 0, 1};
}

typedef struct {
    Fragment fragment;
    Method method;
    int64_t origin, length; /* piece i begins at the packed position origin + i * length */
} Pieces;

static void move_piece(const void *job, int64_t i)
{
    const Pieces *pieces = job;
    Fragment piece = pieces->fragment;
    int64_t start = pieces->origin + i * pieces->length;
    piece.stop = start + lesser(pieces->length, piece.stop - start);
    piece.start = greater(piece.start, start);
    piece.packed += piece.start - pieces->fragment.start;
    path->move(&piece, pieces->method);
}

static void move_share(const void *job, int64_t i)
{
    const Pieces *pieces = job;
    Method method = pieces->method;
    method.share = (uint16_t)i;
    path->move(&pieces->fragment, method);
}

void move_fragment(const Fragment *w, int threads)
{
    if (threads == 1) {
        path->move(w, method_for(w));
        return;
    }
    /* Several pieces to a thread even out a late start. */
    const Node *item = w->layout->child;
    int64_t count = lesser(8 * threads, UINT16_MAX);
    if (w->layout->tiled && w->start % item->size == 0 && w->stop % item->size == 0 &&
        moves_in_tiles(w->layout, (w->stop - w->start) / item->size)) {
        Pieces pieces = {*w, method_for(w), 0, 0};
        pieces.method.shares = (uint16_t)count;
        run_tasks(move_share, &pieces, count, threads);
        return;
    }
    /* Long pieces of whole items keep tiles whole. */
    int64_t length = (w->stop - w->start) / (w->layout->tiled ? threads : count) + 1;
    int64_t unit = item && item->size <= length ? item->size : 1;
    length += unit - 1 - (length - 1) % unit;
    Pieces pieces = {*w, method_for(w), w->start - w->start % unit, length};
    run_tasks(move_piece, &pieces, (w->stop - pieces.origin - 1) / length + 1, threads);
}

const Path *path_in_use(void) { return path; }
