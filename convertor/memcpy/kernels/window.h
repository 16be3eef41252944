// The job of a kernel that moves a window of one layout.

// A message of gigabytes is cut into slabs, one for each SLAB, so that positions within one fit in
// 32 bits. Any other message is one slab. Mirrors `grids.Window`.
typedef struct {
    i64 slab_stride;
    Position slab_size;
    Position start, stop;  // within the first slab, and within the last
    Position sparse;       // whether the runs are short and far apart
#if TILED
    Position row_bytes, slab_rows, first_row, end_row, row_bits, across;
#endif
} Window;

typedef struct {
    Window window;
    Chain chain;
} Job;

// This block's slab, and the part of the window that lies in it.
typedef struct {
    GLOBAL char *user, *packed;
    bool first, last;
    Position start, stop;
} Slab;

INLINE Slab slab_of(GLOBAL char* user, GLOBAL char* packed, PARAMETER const Window* window)
{
    const bool first = SLAB == 0, last = SLAB == SLABS - 1;
    const Slab slab = {user + SLAB * window->slab_stride, packed + (u64)SLAB * window->slab_size,
                       first, last,
                       first ? window->start : 0, last ? window->stop : window->slab_size};
    return slab;
}

#define THIS_SLAB \
    slab_of(WITHIN(user_buffer, ends.user), WITHIN(packed_buffer, ends.packed), &JOB->window)
