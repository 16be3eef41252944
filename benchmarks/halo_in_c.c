/* A periodic halo step of doubles on two ranks, written by hand so that it visits each row once.
 * It is no peer that a Python program has, but shows what a plan can reach. */
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { ROWS_AHEAD = 12 };

/* A cube of n^3 cells with g layers of ghosts. */
typedef struct {
    double *u;
    long n, g;
    long is_ring; /* the other rank is every neighbour, and not only those along the first axis */
    long rank;
    double *slots[2]; /* in shared memory, as the counters are */
    uint32_t *ours, *theirs;
    long step;
} Job;

INLINE void copy_few(double *to, const double *from, int g)
{
    for (int k = 0; k < g; k++)
        to[k] = from[k];
}

/* A row's interior with its wrapped ends, as a whole row. */
INLINE void pack_row(double *to, const double *row, long n, int g)
{
    memcpy(to + g, row + g, n * sizeof(double));
    copy_few(to, row + n, g);
    copy_few(to + n + g, row + g, g);
}

INLINE void pack_plane(double *to, const double *plane, long n, int g)
{
    long m = n + 2 * g;
    for (long j = 0; j < m; j++)
        pack_row(to + j * m, plane + (j < g ? j + n : j >= n + g ? j - n : j) * m, n, g);
}

#define PREFETCH_ENDS(row, is_written)                            \
    __builtin_prefetch(row + ROWS_AHEAD * m - 2 * g, is_written); \
    __builtin_prefetch(row + ROWS_AHEAD * m + 2 * g - 1, is_written)

/* The ghosts of the second and third axes, for one plane. */
INLINE double *pack_rim(double *out, const double *plane, long n, int g)
{
    long m = n + 2 * g;
    for (int k = 0; k < g; k++, out += m)
        pack_row(out, plane + (n + k) * m, n, g);
    for (int k = 0; k < g; k++, out += m)
        pack_row(out, plane + (g + k) * m, n, g);
    for (const double *row = plane + g * m; row < plane + (n + g) * m; row += m, out += 2 * g) {
        PREFETCH_ENDS(row, 0);
        copy_few(out, row + n, g);
        copy_few(out + g, row + g, g);
    }
    return out;
}

INLINE const double *unpack_rim(double *plane, const double *in, long n, int g)
{
    long m = n + 2 * g;
    memcpy(plane, in, g * m * sizeof(double));
    memcpy(plane + (n + g) * m, in + g * m, g * m * sizeof(double));
    in += 2 * g * m;
    for (double *row = plane + g * m; row < plane + (n + g) * m; row += m, in += 2 * g) {
        PREFETCH_ENDS(row, 1);
        copy_few(row, in, g);
        copy_few(row + n + g, in + g, g);
    }
    return in;
}

INLINE void wrap_rim(double *plane, long n, int g)
{
    long m = n + 2 * g;
    for (double *row = plane + g * m; row < plane + (n + g) * m; row += m) {
        PREFETCH_ENDS(row, 1);
        copy_few(row, row + n, g);
        copy_few(row + n + g, row + g, g);
    }
    memcpy(plane, plane + n * m, g * m * sizeof(double));
    memcpy(plane + (n + g) * m, plane + g * m, g * m * sizeof(double));
}

INLINE void exchange(Job *job, int g)
{
    long n = job->n, area = (n + 2 * g) * (n + 2 * g), step = ++job->step;
    double *u = job->u, *out = job->slots[(step + job->rank) % 2];
    const double *in = job->slots[(step + job->rank + 1) % 2];
    for (int k = 0; k < g; k++, out += area)
        pack_plane(out, u + (n + k) * area, n, g);
    for (int k = 0; k < g; k++, out += area)
        pack_plane(out, u + (g + k) * area, n, g);
    for (long i = g; job->is_ring && i < n + g; i++)
        out = pack_rim(out, u + i * area, n, g);
    __atomic_store_n(job->ours, step, __ATOMIC_RELEASE);

    for (long i = g; !job->is_ring && i < n + g; i++)
        wrap_rim(u + i * area, n, g);
    while ((int32_t)(__atomic_load_n(job->theirs, __ATOMIC_ACQUIRE) - step) < 0) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    memcpy(u, in, g * area * sizeof(double));
    memcpy(u + (n + g) * area, in + g * area, g * area * sizeof(double));
    in += 2 * g * area;
    for (long i = g; job->is_ring && i < n + g; i++)
        in = unpack_rim(u + i * area, in, n, g);
}

/* Each depth up to 3 has its own loops. */
void step(Job *job)
{
    if (job->g == 1)
        exchange(job, 1);
    else if (job->g == 2)
        exchange(job, 2);
    else
        exchange(job, 3);
}
