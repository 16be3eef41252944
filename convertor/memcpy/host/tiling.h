/* How a strided layout is cut into equal tiles, as HPTT and cuTT cut a tensor.
 *
 * A copy has two ends, TO and FROM. A tile has a side for each: the axes that lie closest together
 * at that end. So a tile covers whole lines at both ends, however short each axis is.
 */
#ifndef CONVERTOR_TILING_H
#define CONVERTOR_TILING_H

#include "engine.h"
#include "tuning.h"

enum { TO, FROM };
enum { MOST_AXES = 64 }; /* each has at least two items, and a size has 63 bits */

typedef struct {
    int64_t count, stride[2];
    int64_t step;  /* how many of its items a tile has */
    int64_t shift; /* tiles begin this many items early, to begin on a line */
} Axis;

/* Some axes, as a list of their offsets at both ends. */
typedef struct {
    int64_t count;
    int64_t row;     /* how many of its entries the first axis makes */
    int64_t stretch; /* so many runs at a time follow each other at the side's own end */
    int64_t offsets[2][TILE_SIDE];
} Side;

/* The offsets of a tile's lines at one end, about in the order of their use. */
typedef struct {
    int64_t count, offsets[TILE_LINES];
} Lines;

typedef struct {
    char *base[2];
    const Node *run;
    int rank;
    Axis axes[MOST_AXES]; /* those in a tile come first */
    Side sides[2];
} Tiling;

/* The axes of `count` items of a strided node. The closest at TO comes first, and of the others
 * the closest at FROM. */
void read_axes(Tiling *tiling, const Node *node, int64_t count, char *user, char *packed,
               bool packing);

/* Cuts the axes into tiles. A last tile overlaps the one before, so that none has an edge to
 * check. */
void plan_tiles(Tiling *tiling, bool cold);

/* At most TILE_LINES of them. */
void list_lines(Lines *lines, const Tiling *tiling, int end);

INLINE int64_t tiles_along(const Axis *axis)
{
    return axis->step == 1 ? axis->count : (axis->count + axis->shift - 1) / axis->step + 1;
}

INLINE int64_t first_item(const Axis *axis, int64_t tile)
{
    return greater(0, lesser(tile * axis->step - axis->shift, axis->count - axis->step));
}

#endif
