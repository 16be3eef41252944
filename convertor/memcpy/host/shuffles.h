/* Several small items at once: one vector of user memory, permuted into one of packed bytes. */
#ifndef CONVERTOR_SHUFFLES_H
#define CONVERTOR_SHUFFLES_H

#include "engine.h"
#include "lines.h"

/* A shuffle covers SPAN bytes of user memory and up to WIDTH packed ones. Only AVX-512 can store
 * single bytes of a vector, which an unpack needs to leave the gaps alone. */
#if defined(AVX512)
enum { SPAN = 64, WIDTH = 64, SHUFFLES_UNPACK = true };
#elif defined(AVX2)
enum { SPAN = 32, WIDTH = 16, SHUFFLES_UNPACK = false };
#else
enum { SPAN = 0, WIDTH = 0, SHUFFLES_UNPACK = false };
#endif

typedef struct {
    const Node *node;     /* whose items it is for */
    int64_t items;        /* how many it moves at once, or 0 if that does not pay */
    int64_t covered;      /* how many items its vectors extend over, on either side */
    int64_t low;          /* where its span begins, from the first item */
    uint64_t wanted;      /* which bytes of the span belong to the items */
    uint8_t sources[64];  /* for each byte of the result */
} Shuffle;

/* Plans for the children of `node`, which are a run or a few, and stand at a stride. */
static void plan_shuffle(Shuffle *shuffle, const Node *node, bool packing)
{
    const Node *item = node->child;
    int64_t runs = item->count, span = item->high - item->low;
    *shuffle = (Shuffle){.node = node};
    if (span > SPAN || !node->stride)
        return;
    int64_t items = lesser((SPAN - span) / magnitude(node->stride) + 1, WIDTH / item->size);
    if (items * runs < SHUFFLED_RUNS)
        return;

    shuffle->items = items;
    shuffle->covered = 1 + greater((SPAN - span - 1) / magnitude(node->stride) + 1,
                                   (WIDTH - 1) / item->size);
    shuffle->low = node->stride > 0 ? item->low : item->high - SPAN;
    for (int64_t i = 0, position = 0; i < items; i++)
        for (int64_t run = 0; run < runs; run++) {
            int64_t at = i * node->stride - shuffle->low;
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
    int64_t items = shuffle->items, stride = shuffle->node->stride;
    int64_t size = shuffle->node->child->size;
    user += shuffle->low;
#endif
#if defined(AVX512)
    __m512i sources = _mm512_loadu_si512(shuffle->sources);
    __mmask64 wanted = shuffle->wanted, contiguous = ~UINT64_C(0) >> (64 - items * size);
    __mmask64 read = packing ? wanted : contiguous, written = packing ? contiguous : wanted;
    char *from = packing ? user : packed, *to = packing ? packed : user;
    int64_t from_step = items * (packing ? stride : size),
            to_step = items * (packing ? size : stride);
    for (; done + items <= count; done += items, from += from_step, to += to_step) {
        __m512i bytes = _mm512_maskz_loadu_epi8(read, from);
        _mm512_mask_storeu_epi8(to, written, _mm512_permutexvar_epi8(sources, bytes));
    }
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
