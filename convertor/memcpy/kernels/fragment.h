// The job of a kernel that moves a fragment of one layout.

// A message of gigabytes is cut into slabs, one for each SLAB, so that positions within one fit in
// 32 bits. Any other message is one slab. Mirrors `grids.Fragment`.
typedef struct {
    i64 slab_stride;
    Position slab_size;
    Position start, stop;  // within the first slab, and within the last
    Position sparse;       // whether the runs are short and far apart
} Fragment;

typedef struct {
    Fragment fragment;
    Chain chain;
} Job;

// This block's slab, and the part of the fragment that lies in it.
typedef struct {
    GLOBAL char *user, *packed;
    Position start, stop;
} Slab;

INLINE Slab slab_of(GLOBAL char* user, GLOBAL char* packed, PARAMETER const Fragment* fragment)
{
    const bool first = SLAB == 0, last = SLAB == SLABS - 1;
    const Slab slab = {user + SLAB * fragment->slab_stride,
                       packed + (u64)SLAB * fragment->slab_size,
                       first ? fragment->start : 0, last ? fragment->stop : fragment->slab_size};
    return slab;
}

#define THIS_SLAB \
    slab_of(WITHIN(user_buffer, ends.user), WITHIN(packed_buffer, ends.packed), &JOB->fragment)
