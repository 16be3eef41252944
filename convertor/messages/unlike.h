/* Compares 64 keys with one, bit for bit. The result has a bit for each key that differs. */
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

/* For each of four keys of 4 or 8 bytes, 32 bits that say whether it is the same. */
static inline __m128i four_alike(const char *keys, __m128i key, int width)
{
    __m128i first = _mm_cmpeq_epi32(_mm_loadu_si128((const __m128i *)keys), key);
    if (width == 4)
        return first;
    __m128i second = _mm_cmpeq_epi32(_mm_loadu_si128((const __m128i *)keys + 1), key);
    __m128i halves = _mm_packs_epi32(first, second);
    return _mm_cmpeq_epi32(halves, _mm_set1_epi32(-1));
}

static inline uint64_t unlike(const void *keys, const void *key, int width)
{
    int64_t twice;
    memcpy(&twice, key, (size_t)width);
    memcpy((char *)&twice + 8 - width, key, (size_t)width);
    __m128i wanted = _mm_set1_epi64x(twice);
    uint64_t alike = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 64; i += 16) {
        const char *at = (const char *)keys + i * width;
        __builtin_prefetch(at + 2048);
        __builtin_prefetch(at + 2048 + 16 * (width - 4));
        __m128i low = _mm_packs_epi32(four_alike(at, wanted, width),
                                      four_alike(at + 4 * width, wanted, width));
        __m128i high = _mm_packs_epi32(four_alike(at + 8 * width, wanted, width),
                                       four_alike(at + 12 * width, wanted, width));
        alike |= (uint64_t)_mm_movemask_epi8(_mm_packs_epi16(low, high)) << i;
    }
    return ~alike;
}
#else
static inline uint64_t unlike(const void *keys, const void *key, int width)
{
    uint64_t bits = 0;
    for (int i = 0; i < 64; i++)
        bits |= (uint64_t)(memcmp((const char *)keys + i * width, key, (size_t)width) != 0) << i;
    return bits;
}
#endif
