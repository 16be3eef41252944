// Moves a window of any layout. The source that includes this one defines:
//
//   WORD_BYTES        the width of one access, which divides every run's offset and length
//   WORDS             how many words a thread has in flight
//   THREADS           the size of a block
//   CHAIN             how many steps fit in the parameters
//   WIDE              whether positions and offsets need 64 bits
//   TABLES, SEARCHES, TREE    which kinds of step the layout has
//
// Counts, strides and tables are parameters, so that one kernel serves every size.

typedef unsigned long long u64;

#if WIDE
typedef u64 Position;
typedef long long Offset;
#define high_product __umul64hi
#else
typedef unsigned Position;
typedef int Offset;
#define high_product __umulhi
#endif

#if WORD_BYTES == 16
typedef uint4 Word;
#elif WORD_BYTES == 8
typedef u64 Word;
#elif WORD_BYTES == 4
typedef unsigned Word;
#elif WORD_BYTES == 2
typedef unsigned short Word;
#else
typedef unsigned char Word;
#endif

#define INLINE static __device__ __forceinline__
#define EACH(k) _Pragma("unroll") for (int k = 0; k < WORDS; k++)

enum { REPEAT, TABLE, SEARCH };

// One node of the layout. It finds the item that holds a position, adds that item's place to the
// offset, and leaves the position within the item to the next step. Mirrors `steps.Step`.
struct Step {
    u64 kind;
    u64 size, magic, shift;  // of an item, and how to divide by it; a search shifts into its guide
    long long stride;
    u64 displacements, starts, guide;  // where each begins in the tables
    u64 next;  // in a tree, a table of next steps: one, or one per member of a sequence (size 0)
};

struct Chain {
    const char* tables;
    u64 tree;  // the step to go on with after the chain, or 0
    u64 length;
    Step steps[CHAIN];
};

struct Window {
    char* user;    // the layout's first byte
    char* packed;  // where packed position 0 would be
    u64 start, stop;
    u64 packing;
};

template <typename T> INLINE T entry(const Chain& chain, u64 table, Position index)
{
    return __ldg((const T*)(chain.tables + table) + index);
}

INLINE Position divide(const Step& step, Position& position)
{
    Position item = high_product(position << 1, (Position)step.magic) >> (int)step.shift;
    position -= item * (Position)step.size;
    return item;
}

// The guide holds the block at every 2^shift bytes, which leaves a block or two to bisect.
INLINE Position search(const Chain& chain, const Step& step, Position position)
{
    Position low = entry<Position>(chain, step.guide, position >> (int)step.shift);
    Position high = entry<Position>(chain, step.guide, (position >> (int)step.shift) + 1);
    while (low < high) {
        Position middle = (low + high + 1) / 2;
        if (entry<Position>(chain, step.starts, middle) <= position)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

// Below a sequence each word takes its own way, through steps that are stored in the tables.
INLINE Offset descend(const Chain& chain, Position position)
{
    Offset offset = 0;
    for (u64 at = chain.tree; at;) {
        const Step& step = *(const Step*)(chain.tables + at);
        Position item;
        if (step.kind == SEARCH) {
            item = search(chain, step, position);
            position -= entry<Position>(chain, step.starts, item);
            at = entry<u64>(chain, step.next, step.size ? 0 : item);
        } else {
            item = divide(step, position);
            at = entry<u64>(chain, step.next, 0);
        }
        offset += step.kind == REPEAT ? (Offset)item * (Offset)step.stride
                                      : entry<Offset>(chain, step.displacements, item);
    }
    return offset + (Offset)position;
}

INLINE void locate(const Chain& chain, Position (&position)[WORDS], Offset (&offset)[WORDS])
{
    EACH(k) offset[k] = 0;
    for (int s = 0; s < (int)chain.length; s++) {
        const Step& step = chain.steps[s];
        if (TABLES && step.kind == TABLE) {
            EACH(k) offset[k] += entry<Offset>(chain, step.displacements, divide(step, position[k]));
        } else if (SEARCHES && step.kind == SEARCH) {
            // A thread's words are near each other, so one block often holds them all.
            Position begin = 0, end = 0;
            Offset displacement = 0;
            EACH(k) {
                if (position[k] < begin || position[k] >= end) {
                    Position block = search(chain, step, position[k]);
                    begin = entry<Position>(chain, step.starts, block);
                    end = entry<Position>(chain, step.starts, block + 1);
                    displacement = entry<Offset>(chain, step.displacements, block);
                }
                position[k] -= begin;
                offset[k] += displacement;
            }
        } else {
            EACH(k) offset[k] += (Offset)divide(step, position[k]) * (Offset)step.stride;
        }
    }
    EACH(k) offset[k] += TREE ? descend(chain, position[k]) : (Offset)position[k];
}

extern "C" __global__ void __launch_bounds__(THREADS) move(const Window window, const Chain chain)
{
    const Position start = window.start, stop = window.stop;
    const Position first = start - start % WORD_BYTES;
    const Position mine = first + ((Position)blockIdx.x * WORDS * THREADS + threadIdx.x) * WORD_BYTES;
#define AT(k) (mine + k * THREADS * WORD_BYTES)
#define WHOLE(k) (AT(k) >= start && AT(k) + WORD_BYTES <= stop)

    Position position[WORDS];
    Offset offset[WORDS];
    EACH(k) position[k] = AT(k) < stop ? AT(k) : first;
    locate(chain, position, offset);

    // All loads go out before the first store.
    Word word[WORDS];
    if (window.packing) {
        EACH(k) if (WHOLE(k)) word[k] = *(const Word*)(window.user + offset[k]);
        EACH(k) if (WHOLE(k)) *(Word*)(window.packed + AT(k)) = word[k];
    } else {
        EACH(k) if (WHOLE(k)) word[k] = *(const Word*)(window.packed + AT(k));
        EACH(k) if (WHOLE(k)) *(Word*)(window.user + offset[k]) = word[k];
    }

    // The window may begin or end inside a word.
    if ((start | stop) % WORD_BYTES) {
        EACH(k) if (AT(k) < stop && !WHOLE(k)) {
            char *user = window.user + offset[k], *packed = window.packed + AT(k);
            _Pragma("unroll 1") for (int b = 0; b < WORD_BYTES; b++)
                if (AT(k) + b >= start && AT(k) + b < stop)
                    (window.packing ? packed : user)[b] = (window.packing ? user : packed)[b];
        }
    }
}
