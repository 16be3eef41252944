/* Squares of small runs, transposed in vector registers. */
#ifndef CONVERTOR_SQUARES_H
#define CONVERTOR_SQUARES_H

#include "lines.h"

#ifdef __SSE2__
/* The size of a run, the side of a square, and how many squares are stacked; the largest first. */
#if defined(AVX2) || defined(AVX512)
#define EACH_SQUARE(DO) DO(1, 16, 2) DO(2, 8, 2) DO(4, 4, 2) DO(8, 2, 2) EACH_SINGLE(DO)
#define VECTOR(operation) _mm256_##operation
typedef __m256i Vector;
#else
#define EACH_SQUARE EACH_SINGLE
#define VECTOR(operation) _mm_##operation
typedef __m128i Vector;
#endif
#define EACH_SINGLE(DO) DO(1, 16, 1) DO(1, 8, 1) DO(1, 4, 1) \
    DO(2, 8, 1) DO(2, 4, 1) DO(4, 4, 1) DO(8, 2, 1)

INLINE Vector interleaved(Vector a, Vector b, int size, bool high)
{
#define HALF(half)                                   \
    (size == 1   ? VECTOR(unpack##half##_epi8)(a, b)  \
     : size == 2 ? VECTOR(unpack##half##_epi16)(a, b) \
     : size == 4 ? VECTOR(unpack##half##_epi32)(a, b) \
                 : VECTOR(unpack##half##_epi64)(a, b))
    return high ? HALF(hi) : HALF(lo);
#undef HALF
}

/* A row of one square, and in the upper half that of a second. */
INLINE Vector load_row(const char *row, const char *second, int width, int stacked)
{
    __m128i low = width == 16  ? _mm_loadu_si128((const __m128i *)row)
                  : width == 8 ? _mm_loadu_si64(row)
                               : _mm_loadu_si32(row);
#if defined(AVX2) || defined(AVX512)
    Vector both = _mm256_castsi128_si256(low);
    if (stacked == 1)
        return both;
    return _mm256_inserti128_si256(both, _mm_loadu_si128((const __m128i *)second), 1);
#else
    return low;
#endif
}

/* Run j of the row at `from + rows[i]` becomes run i of the row at `to + columns[j]`.
 *
 * Each round interleaves a square's first half with its second, as one shuffles cards.
 */
INLINE void transpose_square(char *to, const int64_t *columns, const char *from,
                             const int64_t *rows, int size, int side, int stacked)
{
#define EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
    const int width = size * side, together = 16 / width, below = (stacked - 1) * side;
    Vector vectors[16], next[16];
    EACH(i, side)
        vectors[i] = load_row(from + rows[i], from + rows[i + below], width, stacked);
    int count = side, filled = width;
    EACH(round, __builtin_ctz(side)) {
        int halves = filled == 16 ? 2 : 1;
        EACH(i, count / 2) EACH(half, halves)
            next[halves * i + half] = interleaved(vectors[i], vectors[i + count / 2], size, half);
        count = count / 2 * halves, filled = 2 * filled / halves;
        EACH(i, count) vectors[i] = next[i];
    }
    EACH(j, side) {
        typedef Vector Unaligned __attribute__((aligned(1), may_alias));
        Vector vector = vectors[j / together];
        if (stacked * width == sizeof vector)
            *(Unaligned *)(to + columns[j]) = vector;
        else
            memcpy(to + columns[j], (char *)&vector + j % together * width, width);
    }
#undef EACH
}
#else
#define EACH_SQUARE(DO)
#endif

#endif
