/* Copies from one layout to another, with arithmetic on the way. */
#ifndef CONVERTOR_COPIES_H
#define CONVERTOR_COPIES_H

#include "engine.h"

/* Equal runs on two sides: the innermost loop of a copy. */
typedef struct Rows {
    int64_t count, length; /* how many runs there are, and the bytes of each */
    int64_t to_stride, from_stride;
    const int64_t *displacements; /* of the target's runs, in place of its stride; or null */
    /* Each run may have a twin at these distances, which is moved with it. So two copies that
     * touch the same cache lines fetch them once. */
    int64_t to_twin, from_twin;
    bool has_twin;
    bool streaming;     /* long runs are written past the cache */
    int64_t ahead;      /* how many runs to prefetch ahead, or 0 */
    const void *factor; /* an element, for a loop that scales */
} Rows;

/* The loop with a name such as "sum_f8" or "scale_u4", or null. */
RowLoop *row_loop(const char *name);

typedef struct NamedLoop {
    const char *name;
    RowLoop *loop;
} NamedLoop;

/* What happens to the elements on their way. With two null loops they are bytes. */
typedef struct {
    RowLoop *scale;   /* multiplies the source by `factor` */
    RowLoop *combine; /* then combines it with the target */
    char factor[sizeof(long double)];
} Arithmetic;

enum { BOX_AXES = 4 };

/* A copy whose two sides are the same loops with different strides. */
typedef struct {
    RowLoop *loop;
    Rows rows;
    int64_t axes; /* around the rows, the outermost first */
    int64_t counts[BOX_AXES], to_strides[BOX_AXES], from_strides[BOX_AXES];
} Box;

/* Chooses how to prefetch and write a box, and the loop of one that has none, which copies bytes.
 * It returns how many threads the box has enough work for. */
int64_t study_box(Box *box);

void copy_box(const Box *box, char *to, const char *from, int threads);

/* Packed bytes `start` to `stop` of any two layouts, which begin at `to` and `from`. */
typedef struct {
    const Node *to_layout, *from_layout;
    char *to, *from;
    int64_t start, stop;
    const Arithmetic *arithmetic;
    char *bounce; /* BOUNCE_BYTES, for layouts with tiles; or null */
    bool is_contended; /* the target is contiguous, and lies in another core's cache */
} Copy;

void copy_layouts(const Copy *copy, int threads);

#endif
