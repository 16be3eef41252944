/* The host engine: a layout as C nodes, and the call that moves a fragment of it. */
#ifndef CONVERTOR_ENGINE_H
#define CONVERTOR_ENGINE_H

#include <stdbool.h>
#include <stdint.h>

#include "tuning.h"

typedef enum { RUN, REPEAT, TABLE, RAGGED, SEQUENCE } Kind;

/* One node of datatypes.layout. Fields that its kind lacks are zero. */
typedef struct Node {
    Kind kind;
    int64_t size, low, high, count, stride;
    const int64_t *displacements, *starts;
    const struct Node *child;
    const struct Node **children;
    const struct Node *strided; /* the same bytes as repeats of one run, if they are that */
    int64_t one_run[2]; /* 0 and the size: a run is also a table of one, for the loops over runs */

    /* What `study_node` works out. */
    int64_t traffic; /* about how many bytes of cache lines a move touches */
    int64_t run;     /* about how long its runs are */
    int64_t batch;   /* how many copies of the child to move at a time */
    int64_t ahead;   /* and how many to prefetch ahead */
    bool tiled;      /* it is strided, and better not moved in its own order */
    bool has_tiles;  /* it, or a node below it, is tiled */
    bool scattered;  /* it is made of short runs that are far apart */
} Node;

static inline int64_t block_at(const Node *node, int64_t position)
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

static inline bool has_contiguous_blocks(const Node *node)
{
    return node->kind == RAGGED && node->stride == 1 && node->child->size == 1;
}

/* Whether so many items of a node move in tiles. A few would not repay the planning. */
static inline bool moves_in_tiles(const Node *node, int64_t count)
{
    return node->tiled && count > 1 && count * node->child->size / TILED_RUNS >= node->run;
}

/* Packed bytes `start` to `stop` of a layout. `user` is the layout's first byte, and `packed`
 * the fragment's. */
typedef struct {
    const Node *layout;
    char *user, *packed;
    int64_t start, stop;
    bool packing;
} Fragment;

/* Completes a node whose children are complete. */
void study_node(Node *node);

/* Whether so many bytes reach a threshold, at the scale of `use_path`. */
bool counts_as(int64_t nbytes, int64_t threshold);

int64_t l1_bytes(void);

/* How many threads are worth waking for so many bytes of cache lines. */
int64_t threads_for_traffic(double traffic);

/* How many threads the fragment has enough work for. */
int64_t useful_threads(const Fragment *fragment);

void move_fragment(const Fragment *fragment, int threads);

/* So many numbers in a row, with their widths. Only 8 to 4 and 4 to 2 change one. */
typedef struct {
    int64_t native, external, is_signed, count;
} Span;

/* The numbers that repeat throughout a message, and the bytes of one such period. */
typedef struct {
    const Span *spans;
    int64_t count, native, external;
} Pattern;

/* Moves a fragment of whole periods, whose packed buffer is in external32. False if a value does
 * not fit. A period has at most CONVERTED_BYTES. */
bool convert_fragment(const Fragment *fragment, const Pattern *pattern, int threads);

/* Bits, since separate bytes would reach a register by way of a stalled load. */
typedef struct {
    bool cold : 1;      /* the user's memory is out of the cache, so prefetch it */
    bool streaming : 1; /* the output would not stay there, so write past it */
    bool by_lines : 1;  /* copy long runs in a loop that prefetches the next one, not with memcpy */
    /* Threads that have the same fragment each move one share of its tiles. */
    uint16_t share, shares;
} Method;

typedef void Walker(const Fragment *fragment, Method method);
typedef bool Converter(const Pattern *, char *native, char *external, int64_t periods,
                       bool packing, bool streaming);

/* See copies.h. */
struct Rows;
typedef void RowLoop(char *to, const char *from, const struct Rows *rows);

/* The walker is compiled once for each set of vector instructions. The best comes first. */
typedef struct {
    const char *name;
    Walker *move;
    Converter *convert;
    const struct NamedLoop *loops; /* that compute, up to one without a name */
    RowLoop *(*byte_loop)(const struct Rows *);
} Path;

/* The paths that this processor runs, up to one without a name. */
const Path *usable_paths(void);

Method method_for(const Fragment *fragment);

const Path *path_in_use(void);

/* Moves count as `scale` times their size, so that tests reach with small messages what large
 * ones do. */
void use_path(const Path *path, int64_t scale);

#endif
