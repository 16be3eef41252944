/* Several small items at once: one vector of user memory, permuted into one of packed bytes. */
#ifndef CONVERTOR_SHUFFLES_H
#define CONVERTOR_SHUFFLES_H

#include "engine.h"
#include "lines.h"

/* A shuffle covers SPAN bytes of user memory and up to WIDTH packed ones. Only AVX-512 can store
 * single bytes of a vector, which an unpack needs to leave the gaps alone. It pays if it
 * replaces SHUFFLED_RUNS moves (views). */
#if defined(AVX512)
enum { SPAN = 64, WIDTH = 64, SHUFFLED_RUNS = 5, SHUFFLES_UNPACK = true };
#elif defined(AVX2)
enum { SPAN = 32, WIDTH = 16, SHUFFLED_RUNS = 4, SHUFFLES_UNPACK = false };
#else
enum { SPAN = 0, WIDTH = 0, SHUFFLED_RUNS = 1, SHUFFLES_UNPACK = false };
#endif

typedef struct {
    int64_t items;        /* how many it moves at once, or 0 if that does not pay */
    int64_t stride, size; /* of an item */
    int64_t covered;      /* how many items its vectors extend over, on either side */
    int64_t low;          /* where its span begins, from the first item */
    uint64_t wanted;      /* which bytes of the span belong to the items */
    uint8_t sources[64];  /* for each byte of the result */
} Shuffle;

/* Plans for rows of `count` items, which are a run or a few, and stand `stride` apart. */
static void plan_shuffle(Shuffle *shuffle, const Node *item, int64_t stride, int64_t count,
                         bool packing)
{
    int64_t runs = item->count, span = item->high - item->low;
    shuffle->items = 0;
    if (span > SPAN || !stride || magnitude(stride) >= SPAN || !(packing || SHUFFLES_UNPACK))
        return;
    int64_t items = lesser((SPAN - span) / magnitude(stride) + 1, WIDTH / item->size);
    items = lesser(items, count);
    if (items * runs < SHUFFLED_RUNS)
        return;

    *shuffle = (Shuffle){.items = items, .stride = stride, .size = item->size};
    shuffle->covered =
        1 + greater((SPAN - span - 1) / magnitude(stride) + 1, (WIDTH - 1) / item->size);
    shuffle->low = stride > 0 ? item->low : item->high - SPAN;
    for (int64_t i = 0, position = 0; i < items; i++)
        for (int64_t run = 0; run < runs; run++) {
            int64_t at = i * stride - shuffle->low;
            int64_t end = i * item->size + item->starts[run + 1];
            for (at += item->displacements[run]; position < end; at++) {
                shuffle->wanted |= UINT64_C(1) << at;
                shuffle->sources[packing ? position : at] = (uint8_t)(packing ? at : position);
                position++;
            }
        }
}

/* Moves as many of `count` items as it can, and returns how many that is. */
INLINE int64_t shuffle_items(const Shuffle *shuffle, char *user, char *packed, int64_t count,
                             bool packing)
{
    int64_t done = 0;
#if defined(AVX512) || defined(AVX2)
    int64_t items = shuffle->items, stride = shuffle->stride, size = shuffle->size;
    user += shuffle->low;
#endif
#if defined(AVX512)
    __m512i sources = _mm512_loadu_si512(shuffle->sources);
    __mmask64 wanted = shuffle->wanted, contiguous = ~UINT64_C(0) >> (64 - items * size);
    __mmask64 read = packing ? wanted : contiguous, written = packing ? contiguous : wanted;
    char *from = packing ? user : packed, *to = packing ? packed : user;
    int64_t from_step = packing ? stride : size, to_step = packing ? size : stride;
#define SHUFFLE(i)                                    \
    _mm512_mask_storeu_epi8(to + (i) * to_step, written, \
        _mm512_permutexvar_epi8(sources, _mm512_maskz_loadu_epi8(read, from + (i) * from_step)))
    if (count < items)
        return 0;
    for (; done + items < count; done += items)
        SHUFFLE(done);
    SHUFFLE(count - items); /* which overlaps the one before */
    done = count;
#undef SHUFFLE
#elif defined(AVX2)
    /* Whole vectors overrun into the items that follow, so the last few are left to the caller.
     * An index with its top bit set selects zero. */
    __m128i sources = _mm_loadu_si128((const __m128i *)shuffle->sources);
    __m128i first = _mm_add_epi8(sources, _mm_set1_epi8(0x70));
    __m128i second = _mm_sub_epi8(sources, _mm_set1_epi8(16));
    for (; done + shuffle->covered <= count; done += items) {
        const __m128i *span = (const __m128i *)(user + done * stride);
        _mm_storeu_si128((__m128i *)(packed + done * size),
                         _mm_or_si128(_mm_shuffle_epi8(_mm_loadu_si128(span), first),
                                      _mm_shuffle_epi8(_mm_loadu_si128(span + 1), second)));
    }
#endif
    return done;
}

#endif
