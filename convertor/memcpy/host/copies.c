/* Takes a copy apart into rows, for the loops of rows.h and arithmetic.h. */
#include "copies.h"

#include <string.h>

#include "lines.h"
#include "pool.h"

RowLoop *row_loop(const char *name)
{
    const NamedLoop *each = path_in_use()->loops;
    while (each->name && strcmp(each->name, name))
        each++;
    return each->loop;
}

int64_t study_box(Box *box)
{
    Rows *rows = &box->rows;
    int64_t runs = rows->count * (1 + rows->has_twin);
    for (int64_t axis = 0; axis < box->axes; axis++)
        runs *= box->counts[axis];
    int64_t pitch = greater(magnitude(rows->to_stride), magnitude(rows->from_stride));
    int64_t traffic = runs * greater(rows->length, lesser(pitch, rows->length + LINE - 1));
    /* The processor's own prefetcher follows long runs, and short ones that leave out no line. */
    bool is_scattered = pitch > NEAR_STRIDE && rows->length < STREAMED_RUN;
    rows->ahead = is_scattered && counts_as(traffic, PREFETCHED_BYTES) ? ROWS_AHEAD : 0;
    rows->streaming = counts_as(runs * rows->length, STREAM_BYTES);
    if (!box->loop)
        box->loop = path_in_use()->byte_loop(rows);
    return threads_for_traffic(traffic);
}

/* Counts through the axes as an odometer does. */
static void copy_axes(const Box *box, char *to, const char *from)
{
    int64_t at[BOX_AXES] = {0}, to_offset = 0, from_offset = 0, axis;
    do {
        box->loop(to + to_offset, from + from_offset, &box->rows);
        for (axis = box->axes - 1; axis >= 0; axis--) {
            int64_t steps = at[axis] + 1 < box->counts[axis] ? 1 : -at[axis];
            at[axis] += steps;
            to_offset += steps * box->to_strides[axis];
            from_offset += steps * box->from_strides[axis];
            if (steps == 1)
                break;
        }
    } while (axis >= 0);
}

typedef struct {
    const Box *box;
    char *to;
    const char *from;
    int64_t shares;
} SharedBox;

/* One share of the outermost loop. */
static void copy_share(const void *job, int64_t share)
{
    const SharedBox *shared = job;
    Box part = *shared->box;
    int64_t *count = part.axes ? part.counts : &part.rows.count;
    int64_t first = *count * share / shared->shares;
    *count = *count * (share + 1) / shared->shares - first;
    char *to = shared->to + first * (part.axes ? part.to_strides[0] : part.rows.to_stride);
    int64_t from_stride = part.axes ? part.from_strides[0] : part.rows.from_stride;
    if (*count)
        copy_box(&part, to, shared->from + first * from_stride, 1);
}

void copy_box(const Box *box, char *to, const char *from, int threads)
{
    if (threads > 1) {
        SharedBox shared = {box, to, from, 8 * threads};
        run_tasks(copy_share, &shared, shared.shares, threads);
        return;
    }
    if (box->axes)
        copy_axes(box, to, from);
    else
        box->loop(to, from, &box->rows);
    if (box->rows.streaming)
        finish_streaming();
}

/* A walk that combines contiguous elements with those of a layout. */
typedef struct {
    RowLoop *loop;
    const char *from; /* the next element */
    bool cold;
} Combining;

static void combine(Combining *c, const Node *node, char *to, int64_t start, int64_t stop);

static void combine_rows(Combining *c, char *to, Rows rows)
{
    rows.from_stride = rows.length;
    c->loop(to, c->from, &rows);
    c->from += rows.count * rows.length;
}

static void combine_items(Combining *c, const Node *node, char *to, int64_t start, int64_t stop)
{
    const Node *item = node->child;
    const int64_t *table = node->kind == TABLE ? node->displacements : NULL;
    for (int64_t i = start / item->size; start < stop;) {
        char *first = to + (table ? table[i] : i * node->stride);
        int64_t inside = start - i * item->size, whole = (stop - start) / item->size;
        if (item->kind == RUN && whole && !inside) {
            bool is_far = table || magnitude(node->stride) > NEAR_STRIDE;
            Rows rows = {whole, item->size, node->stride, 0, table ? table + i : NULL};
            rows.ahead = c->cold && is_far ? ROWS_AHEAD : 0;
            combine_rows(c, table ? to : first, rows);
            i += whole;
        } else {
            combine(c, item, first, inside, lesser(item->size, inside + stop - start));
            i++;
        }
        start = i * item->size;
    }
}

static void combine_blocks(Combining *c, const Node *node, char *to, int64_t start, int64_t stop)
{
    for (int64_t block = block_at(node, start); start < stop; block++) {
        char *origin = to + node->displacements[block];
        int64_t first = start - node->starts[block];
        start = lesser(node->starts[block + 1], stop);
        int64_t end = start - node->starts[block];
        if (node->kind == SEQUENCE)
            combine(c, node->children[block], origin, first, end);
        else if (has_contiguous_blocks(node))
            combine_rows(c, origin + first, (Rows){1, end - first});
        else
            combine_items(c, node, origin, first, end);
    }
}

static void combine(Combining *c, const Node *node, char *to, int64_t start, int64_t stop)
{
    node = node->strided ? node->strided : node;
    if (node->kind == RUN)
        combine_rows(c, to + start, (Rows){1, stop - start});
    else if (node->kind == REPEAT || node->kind == TABLE)
        combine_items(c, node, to, start, stop);
    else
        combine_blocks(c, node, to, start, stop);
}

/* Puts the source's bytes from `start` to `stop`, which lie at `packed`, into the target. */
static void deliver(const Copy *copy, char *packed, int64_t start, int64_t stop, int threads)
{
    const Node *layout = copy->to_layout;
    if (copy->arithmetic->combine) {
        Combining c = {copy->arithmetic->combine, packed, counts_as(layout->traffic, COLD_BYTES)};
        combine(&c, layout, copy->to, start, stop);
    } else {
        move_fragment(&(Fragment){layout, copy->to, packed, start, stop, false}, threads);
    }
}

static void pack(const Copy *copy, char *packed, int64_t start, int64_t stop, int threads)
{
    move_fragment(&(Fragment){copy->from_layout, copy->from, packed, start, stop, true}, threads);
}

void copy_layouts(const Copy *copy, int threads)
{
    const Arithmetic *arithmetic = copy->arithmetic;
    int64_t start = copy->start, stop = copy->stop;
    if (!arithmetic->scale && copy->from_layout->kind == RUN)
        return deliver(copy, copy->from + start, start, stop, threads);
    /* A short store waits for its line to come from another core. A long memcpy just claims it, so
     * a bounce saves up to a third there (transposes). */
    bool is_pack = !arithmetic->combine && copy->to_layout->kind == RUN;
    bool would_wait = copy->is_contended && copy->from_layout->run <= LOOPED_RUN;
    if (is_pack && !arithmetic->scale && !would_wait)
        return pack(copy, copy->to + start, start, stop, threads);

    _Alignas(LINE) char near[NEAR_BOUNCE_BYTES];
    char *bounce = copy->bounce ? copy->bounce : near;
    for (int64_t end; start < stop; start = end) {
        end = lesser(stop, start + (copy->bounce ? BOUNCE_BYTES : NEAR_BOUNCE_BYTES));
        pack(copy, bounce, start, end, 1);
        Rows row = {1, end - start, .factor = arithmetic->factor};
        if (arithmetic->scale)
            arithmetic->scale(bounce, bounce, &row);
        if (is_pack)
            memcpy(copy->to + start, bounce, (size_t)(end - start));
        else
            deliver(copy, bounce, start, end, 1);
    }
}
