#include "tiling.h"

/* Repeats a table of `count` offsets, each copy `stride` beyond the last. */
INLINE void spread(int64_t *offsets, int64_t count, int64_t copies, int64_t stride)
{
    for (int64_t i = 0; i < count; i++)
        for (int64_t at = i + count, offset = offsets[i], k = 1; k < copies; k++, at += count)
            offsets[at] = offset += stride;
}

/* Which of the axes from `first` on has the least stride at an end. */
static int closest(const Tiling *t, int first, int end)
{
    for (int i = first + 1; i < t->rank; i++)
        if (magnitude(t->axes[i].stride[end]) < magnitude(t->axes[first].stride[end]))
            first = i;
    return first;
}

static void swap(Axis *a, Axis *b)
{
    Axis kept = *a;
    *a = *b, *b = kept;
}

/* Makes an axis go up through the memory at one end. */
static void turn_upwards(Tiling *t, Axis *axis, int end)
{
    if (axis->stride[end] < 0)
        for (int each = TO; each <= FROM; each++) {
            t->base[each] += (axis->count - 1) * axis->stride[each];
            axis->stride[each] = -axis->stride[each];
        }
}

/* Gives a side as much of an axis as there is `room` for. */
static void extend(Tiling *t, int end, Axis *axis, int64_t room)
{
    Side *side = &t->sides[end];
    bool follows =
        side->stretch == side->count && magnitude(axis->stride[end]) == side->count * t->run->size;
    if (follows)
        turn_upwards(t, axis, end);
    axis->step = axis->count;
    if (axis->count * side->count > room) {
        axis->step = greater(1, room / side->count);
        int64_t tiles = tiles_along(axis), past = (uintptr_t)t->base[end] % LINE;
        if (tiles < MANY_TILES) /* then equal parts overlap least */
            axis->step = (axis->count - 1) / tiles + 1;
        else if (follows && past % axis->stride[end] == 0)
            axis->shift = past / axis->stride[end] % axis->step;
    }
    for (int each = TO; each <= FROM; each++)
        spread(side->offsets[each], side->count, axis->step, axis->stride[each]);
    side->row = side->count == 1 ? axis->step : side->row;
    side->count *= axis->step;
    side->stretch = follows ? side->count : side->stretch;
}

/* The sides take axes until each has its `room` of entries, or covers `reach` bytes at its end. */
static void choose_sides(Tiling *t, const int64_t reach[2], int64_t room[2])
{
    /* The shorter side chooses next. Far axes serve only to make a tile worth its overhead. */
    int64_t counts[2] = {1, 1}, area = room[TO] * room[FROM];
    int owners[MOST_AXES], taken = 0;
    for (int end = TO, refusals = 0; refusals < 2 && taken < t->rank;) {
        Axis *axis = &t->axes[closest(t, taken, end)];
        bool near = magnitude(axis->stride[end]) < reach[end];
        if (counts[end] < room[end] && (near || counts[TO] * counts[FROM] < SMALL_TILE)) {
            counts[end] = lesser(counts[end] * axis->count, TILE_SIDE);
            swap(axis, &t->axes[taken]);
            owners[taken++] = end, refusals = 0;
            /* An axis that both want goes to the side along which strips run. */
            bool contested = taken < t->rank && counts[FROM] < LEAST_SIDE &&
                             closest(t, taken, TO) == closest(t, taken, FROM);
            end = contested || counts[FROM] < counts[TO] ? FROM : TO;
        } else {
            end = !end, refusals++;
        }
    }
    for (int end = TO; end <= FROM; end++) {
        if (counts[!end] < room[!end]) /* what a short side leaves goes to the other */
            room[end] = lesser(area / counts[!end], TILE_SIDE);
        Side *side = &t->sides[end];
        side->count = side->row = side->stretch = 1;
        side->offsets[TO][0] = side->offsets[FROM][0] = 0;
    }
    for (int i = 0; i < taken; i++)
        extend(t, owners[i], &t->axes[i], room[owners[i]]);
    for (int i = taken; i < t->rank; i++)
        turn_upwards(t, &t->axes[i], TO);
}

void read_axes(Tiling *t, const Node *node, int64_t count, char *user, char *packed, bool packing)
{
    int laid_out = packing ? FROM : TO;
    t->base[laid_out] = user, t->base[!laid_out] = packed;
    for (t->rank = 0; node->kind != RUN; node = node->child->strided, count = node->count) {
        Axis *axis = &t->axes[t->rank++];
        *axis = (Axis){.count = count, .step = 1};
        axis->stride[laid_out] = node->stride, axis->stride[!laid_out] = node->child->size;
    }
    t->run = node;
    for (int i = 0; i < t->rank - 1; i++)
        swap(&t->axes[i], &t->axes[closest(t, i, i == 1 ? FROM : TO)]);
}

void plan_tiles(Tiling *t, bool cold)
{
    int64_t size = t->run->size, room[2];
    const int64_t reach[2] = {TILE_WRITE << !cold, TILE_READ << !cold};
    room[TO] = lesser(greater(reach[TO] / size, LEAST_SIDE), TILE_SIDE);
    room[FROM] = lesser(greater(reach[FROM] / size, LEAST_SIDE), TILE_BYTES / (size * room[TO]));
    choose_sides(t, reach, room);
}

void list_lines(Lines *lines, const Tiling *t, int end)
{
    /* The closest axes make one range of bytes, which the others repeat. */
    uint64_t within = 0;
    int64_t low = 0, span = t->run->size;
    for (int i = 0; i < t->rank; i++) {
        const Axis *axis = &t->axes[i];
        if (!(within >> i & 1) && magnitude(axis->stride[end]) < span + LINE) {
            int64_t last = (axis->step - 1) * axis->stride[end];
            low += lesser(0, last), span += magnitude(last);
            within |= UINT64_C(1) << i, i = -1;
        }
    }
    lines->count = lesser((span + 2 * LINE - 2) / LINE, TILE_LINES);
    for (int64_t i = 0; i < lines->count; i++)
        lines->offsets[i] = low + lesser(i * LINE, span - 1);
    for (int i = 0; i < t->rank; i++) {
        int64_t copies = within >> i & 1 ? 1 : lesser(t->axes[i].step, TILE_LINES / lines->count);
        spread(lines->offsets, lines->count, copies, t->axes[i].stride[end]);
        lines->count *= copies;
    }
}
