/* Cache lines: fetching them early, and writing them past the cache. */
#ifndef CONVERTOR_LINES_H
#define CONVERTOR_LINES_H

#include <stdbool.h>
#include <string.h>

#include "tuning.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

INLINE void prefetch(const char *address) { __builtin_prefetch(address); }

INLINE void prefetch_bytes(const char *first, int64_t length)
{
    for (const char *line = first - (uintptr_t)first % LINE; line < first + length; line += LINE)
        prefetch(line);
}

INLINE void copy_fixed(char *to, const char *from, int width)
{
#ifdef AVX2 /* the compiler would use vectors of half the size */
    if (width >= 32) {
        for (int i = 0; i < width / 32; i++)
            _mm256_storeu_si256((__m256i *)to + i, _mm256_loadu_si256((const __m256i *)from + i));
        return;
    }
#endif
    memcpy(to, from, width);
}

/* Writes a whole aligned line without reading it first, which saves a third of the traffic. */
INLINE void stream_line(char *to, const char *from)
{
#if defined(AVX512)
    _mm512_stream_si512((__m512i *)to, _mm512_loadu_si512(from));
#elif defined(AVX2)
    for (int i = 0; i < 2; i++)
        _mm256_stream_si256((__m256i *)to + i, _mm256_loadu_si256((const __m256i *)from + i));
#elif defined(__SSE2__)
    for (int i = 0; i < 4; i++)
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
#else
    memcpy(to, from, LINE);
#endif
}

/* Streams `length` bytes of whole lines, and prefetches as many from `ahead` on. */
INLINE void stream_lines(char *to, const char *from, int64_t length, const char *ahead)
{
    for (int64_t i = 0; i < length; i += LINE)
        prefetch(ahead + i), stream_line(to + i, from + i);
}

/* Streamed lines are weakly ordered until this. */
INLINE void finish_streaming(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

INLINE int64_t to_next_line(const char *address) { return -(uintptr_t)address % LINE; }

/* The lines that a run shares with the gaps around it. */
INLINE void prefetch_ends(const char *run, int64_t length)
{
    if (to_next_line(run))
        prefetch(run);
    if (to_next_line(run + length))
        prefetch(run + length);
}

/* From `width` to twice `width` bytes, as one masked move, or two fixed ones that may overlap. */
INLINE void copy_ends(char *to, const char *from, int64_t length, int width)
{
#ifdef AVX512
    if (width == 8 || width == 16) {
        uint32_t mask = (uint32_t)((UINT64_C(1) << length) - 1);
        if (width == 8)
            _mm_mask_storeu_epi8(to, mask, _mm_maskz_loadu_epi8(mask, from));
        else
            _mm256_mask_storeu_epi8(to, mask, _mm256_maskz_loadu_epi8(mask, from));
        return;
    }
#endif
    copy_fixed(to, from, width);
    copy_fixed(to + length - width, from + length - width, width);
}

/* From `width` to four times `width` bytes, likewise. */
INLINE void copy_quarters(char *to, const char *from, int64_t length, int width)
{
    for (int i = 0; i < 4; i++) {
        int64_t at = lesser(i * width, length - width);
        copy_fixed(to + at, from + at, width);
    }
}

/* Up to a line. */
INLINE void copy_short(char *to, const char *from, int64_t length)
{
    if (length >= 16)
        length >= 32 ? copy_ends(to, from, length, 32) : copy_ends(to, from, length, 16);
    else if (length >= 4)
        length >= 8 ? copy_ends(to, from, length, 8) : copy_ends(to, from, length, 4);
    else if (length)
        length >= 2 ? copy_ends(to, from, length, 2) : copy_fixed(to, from, 1);
}

/* More than a line, while as many bytes from `ahead` on are prefetched. */
INLINE void copy_lines(char *to, const char *from, int64_t length, const char *ahead)
{
    int64_t done = 0;
    for (; done < length - LINE; done += LINE)
        prefetch(ahead + done), copy_fixed(to + done, from + done, LINE);
    prefetch(ahead + done), prefetch(ahead + length - 1);
    if (length - done > 32)
        copy_fixed(to + length - LINE, from + length - LINE, 32);
    copy_fixed(to + length - 32, from + length - 32, 32);
}

/* Ragged lengths cannot be predicted, so a few spare moves cost less than more branches. */
INLINE void copy_bytes(char *to, const char *from, int64_t length)
{
    if (length > 2 * LINE)
        memcpy(to, from, (size_t)length);
    else if (length >= 32)
        copy_quarters(to, from, length, 32);
    else if (length >= 8)
        copy_quarters(to, from, length, 8);
    else
        copy_short(to, from, length);
}

/* Streams the whole lines. A line that is shared with a gap gets ordinary stores. */
INLINE void stream_bytes(char *to, const char *from, int64_t length)
{
    int64_t done = lesser(to_next_line(to), length);
    copy_short(to, from, done);
    for (; done + LINE <= length; done += LINE)
        stream_line(to + done, from + done);
    copy_short(to + done, from + done, length - done);
}

#endif
