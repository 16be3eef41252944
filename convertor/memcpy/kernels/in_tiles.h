// Moves a strided layout tile by tile, as cuTT does. A tile is a part of each of several axes. It
// goes through shared memory: in the order of user memory on that side, and in packed order on the
// other. A word's slot there is its number in packed order, plus padding.
//
// All tiles are alike, since a last one overlaps the one before. So a thread works out its offsets
// once, and a block then moves several tiles. Mirrors `tiles.py`.

// Each time a word's place in an order passes the end of an axis, its offset and its number jump.
typedef struct {
    unsigned magic;  // divides by the number of words within
    unsigned offset, number;
} Carry;

// The first carry has the steps from one word to the next.
typedef struct {
    unsigned length, first;  // the offset of the first word, from the lowest
    Carry carries[TILE_AXES];
} Order;

// The tiles along one axis.
typedef struct {
    i64 user, packed;      // strides
    Step step;             // takes this axis from a tile's number; its stride is a tile's length
    unsigned first, last;  // the item at which the first tile begins, and the last that one may
} Loop;

typedef struct {
    i64 start, stop;
    unsigned tiles, blocks, volume, span, padding, depth;
    Order laid_out, contiguous;
    Loop loops[LOOPS];
} Job;

// Where a tile begins on each side, and which of its slots are in the fragment.
typedef struct {
    i64 user, packed;
    unsigned low, count;
} Tile;

// A thread's words on one side of every tile.
typedef struct {
    unsigned offset[WORDS], slot[WORDS];
} Side;

#define SLOT(number) ((number) + ((number) >> job->padding))
#define HAS(tile, slot) (slot - tile.low < tile.count)

// The first `n` of the words that are THREADS apart in an order. Spare ones get spare slots.
INLINE Side side_of(PARAMETER const Job* job, PARAMETER const Order* order, unsigned first, int n)
{
    Side side;
    unsigned number[WORDS];
    EACH_OF(k, n) {
        side.offset[k] = order->first + (first + k * THREADS) * order->carries[0].offset;
        number[k] = (first + k * THREADS) * order->carries[0].number;
    }
#pragma unroll 1
    for (unsigned axis = 1; axis < order->length; axis++) {
        const Carry carry = order->carries[axis];
        EACH_OF(k, n) {
            const unsigned passed = HIGH_PRODUCT(first + k * THREADS, carry.magic);
            side.offset[k] += passed * carry.offset, number[k] += passed * carry.number;
        }
    }
    EACH_OF(k, n) {
        const unsigned place = first + k * THREADS;
        side.slot[k] = SLOT(place < job->volume ? number[k] : place);
    }
    return side;
}

// The slot of a tile's first word at or after a packed offset.
INLINE unsigned slot_at(PARAMETER const Job* job, i64 offset)
{
    unsigned low = offset >= job->span ? job->volume : 0, high = offset > 0 ? job->volume : 0;
    while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (side_of(job, &job->contiguous, middle, 1).offset[0] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return SLOT(low);
}

// Past the last, it is empty.
INLINE Tile tile_at(PARAMETER const Job* job, Position number)
{
    Tile tile = {-(i64)job->laid_out.first, 0, 0, 0};
    if (number >= job->tiles)
        return tile;
#pragma unroll 1
    for (unsigned i = 0; i < job->depth; i++) {
        const Loop loop = job->loops[i];
        const unsigned item = loop.first + divide(loop.step, &number) * loop.step.stride;
        tile.user += min(item, loop.last) * loop.user;
        tile.packed += min(item, loop.last) * loop.packed;
    }
    tile.low = slot_at(job, job->start - tile.packed);
    tile.count = slot_at(job, job->stop - tile.packed) - tile.low;
    return tile;
}

MOVE(Job)
{
#if WORD_BYTES < 4
    SHARED unsigned slots[THREADS * WORDS * 9 / 8];  // a bank each
#else
    SHARED Word slots[THREADS * WORDS * 9 / 8];
#endif
    const Side from = side_of(JOB, ends.packing ? &JOB->laid_out : &JOB->contiguous, THREAD, WORDS);
    const Side to = side_of(JOB, ends.packing ? &JOB->contiguous : &JOB->laid_out, THREAD, WORDS);
    GLOBAL char* const user = WITHIN(user_buffer, ends.user);
    GLOBAL char* const packed = WITHIN(packed_buffer, ends.packed);

    // A tile's loads are in flight while the one before it is stored.
    Tile now = tile_at(JOB, JOB->tiles);
    for (unsigned number = BLOCK; number < JOB->tiles + JOB->blocks; number += JOB->blocks) {
        const Tile before = now;
        now = tile_at(JOB, number);
        GLOBAL char* source = ends.packing ? user + now.user : packed + now.packed;
        GLOBAL char* target = ends.packing ? packed + before.packed : user + before.user;
        Word coming[WORDS], going[WORDS];
        EACH(k) if (HAS(now, from.slot[k])) coming[k] = WORD_AT(source + from.offset[k]);
        if (before.count) {
            EACH(k) going[k] = slots[to.slot[k]];
            EACH(k) if (HAS(before, to.slot[k])) WORD_AT(target + to.offset[k]) = going[k];
        }
        BARRIER;
        if (now.count)
            EACH(k) slots[from.slot[k]] = coming[k];
        BARRIER;
    }
}
