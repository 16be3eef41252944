// From a packed position to an address, for any layout. The source around this one defines:
//
//   WORD_BYTES        the width of one access, which divides every run's offset and length
//   WORDS             how many words a thread has in flight
//   THREADS           the size of a block
//   CHAIN             how many steps fit in the parameters
//   UNROLLED          whether they are few enough to spell out
//   WIDE              whether positions and strides need 64 bits
//   TABLES, SEARCHES, INDICES, TREE    which kinds of step the layout has
//   TILED             which of the two kernels follows
//
// Counts, strides and tables are parameters, so that one kernel serves every size. They are kept
// short: past about 160 bytes, one launch in four takes up to a microsecond longer on an H200.

#define IRREGULAR (TABLES || SEARCHES || INDICES || TREE)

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
#define EACH_OF(k, N) _Pragma("unroll") for (int k = 0; k < N; k++)
#define EACH(k) EACH_OF(k, WORDS)

enum { REPEAT, TABLE, SEARCH, INDEX, MEMBERS };

// One node of the layout. It finds the item that holds a position, adds that item's place to the
// address, and leaves the position within the item to the next step. Mirrors `steps.Step`.
struct Step {
    Position size, magic;  // of an item, and what divides by it
    Offset stride;
    Position shift;  // ends a division, or leads from a position into the guide of a search
#if IRREGULAR
    unsigned kind;
    unsigned displacements, starts, guide;  // where each begins in the tables, in units of 8 bytes
    unsigned next;  // in a tree, a table: the next step, or one per member of a sequence
#endif
};

struct Chain {
    const u64* tables;
    unsigned tree;  // the step to go on with after the chain, or 0
    int length;
    Step steps[CHAIN];
};

struct Ends {
    char* user;    // the first slab's first byte
    char* packed;  // where its packed position 0 would be
    u64 packing;
};

// A message of gigabytes is cut into slabs, one for each blockIdx.y, so that positions within one
// fit in 32 bits. Any other message is one slab. Mirrors `grids.Window`.
struct Window {
    long long slab_stride;
    Position slab_size;
    Position start, stop;  // within the first slab, and within the last
    Position sparse;       // whether the runs are short and far apart
#if TILED
    Position row_bytes, slab_rows, first_row, end_row, row_bits, across;
#endif
};

struct Job {
    Window window;
    Chain chain;
};

// This block's slab, and the part of the window that lies in it.
struct Slab {
    char *user, *packed;
    bool first, last;
    Position start, stop;

    __device__ Slab(const Ends& ends, const Window& window)
        : user(ends.user + blockIdx.y * window.slab_stride),
          packed(ends.packed + (u64)blockIdx.y * window.slab_size),
          first(blockIdx.y == 0),
          last(blockIdx.y == gridDim.y - 1),
          start(first ? window.start : 0),
          stop(last ? window.stop : window.slab_size)
    {
    }
};

template <typename T> INLINE T entry(const u64* tables, unsigned table, Position index)
{
    return __ldg((const T*)(tables + table) + index);
}

INLINE Position divide(const Step& step, Position& position)
{
    Position item = high_product(position << 1, step.magic) >> step.shift;
    position -= item * step.size;
    return item;
}

INLINE long long repeat(const Step& step, Position& position)
{
    return (long long)(Offset)divide(step, position) * step.stride;
}

#if IRREGULAR
INLINE Offset look_up(const u64* tables, const Step& step, Position& position)
{
    return entry<Offset>(tables, step.displacements, divide(step, position));
}

// The indices have been checked. Their address is split over two fields that this step has spare.
INLINE long long index(const Step& step, Position& position)
{
    const long long* indices = (const long long*)((u64)step.guide << 32 | step.starts);
    return __ldg(indices + divide(step, position)) * step.stride;
}

template <typename Displacement> struct Block {
    Position index, begin, end;
    Displacement displacement;

    __device__ bool holds(Position position) const { return position - begin < end - begin; }
};

// The guide holds the block at every 2^shift bytes, which mostly leaves two neighbours to choose
// from. Both are fetched at once, because every load that waits for another delays the payload.
template <typename D> INLINE Block<D> search(const u64* tables, const Step& step, Position position)
{
    auto start = [&](Position block) { return entry<Position>(tables, step.starts, block); };
    auto place = [&](Position block) { return entry<D>(tables, step.displacements, block); };
    Position low = entry<Position>(tables, step.guide, position >> step.shift);
    Position high = entry<Position>(tables, step.guide, (position >> step.shift) + 1);
    while (high - low > 1) {
        Position middle = (low + high) / 2;
        if (start(middle) <= position)
            low = middle;
        else
            high = middle - 1;
    }
    Position begin = start(low), middle = start(high), end = start(high + 1);
    D here = place(low), there = place(high);
    return position < middle ? Block<D>{low, begin, middle, here} : Block<D>{high, middle, end, there};
}
#endif

// `N` of a thread's words, on their way from packed positions to addresses.
template <int N> struct Some {
    Position position[N];
    char* address[N];
};
typedef Some<WORDS> Words;

// A step of the chain can only be of the kinds that the kernel is compiled for. One of a tree may
// be of any.
template <bool ANY, int N> INLINE void take(const u64* tables, const Step& step, Some<N>& words)
{
    auto& [position, address] = words;
#if IRREGULAR
    if ((ANY || TABLES) && step.kind == TABLE) {
        EACH_OF(k, N) address[k] += look_up(tables, step, position[k]);
        return;
    }
    if ((ANY || INDICES) && step.kind == INDEX) {
        EACH_OF(k, N) address[k] += index(step, position[k]);
        return;
    }
    if ((ANY || SEARCHES) && step.kind == SEARCH) {
        // They are near each other, so one block often holds them all.
        Block<Offset> block = {};
        EACH_OF(k, N) {
            if (!block.holds(position[k]))
                block = search<Offset>(tables, step, position[k]);
            position[k] -= block.begin, address[k] += block.displacement;
        }
        return;
    }
#endif
    EACH_OF(k, N) address[k] += repeat(step, position[k]);
}

#if TREE
// Follows the steps that are stored in the tables, for as long as the words are in one member of
// each sequence. Returns the step at which they part, or 0.
template <int N> INLINE unsigned descend(const u64* tables, unsigned at, Some<N>& words)
{
    while (at) {
        const Step step = *(const Step*)(tables + at);
        Position member = 0;
        if (step.kind == MEMBERS) {
            const auto block = search<long long>(tables, step, words.position[0]);
            EACH_OF(k, N) if (!block.holds(words.position[k])) return at;
            EACH_OF(k, N) words.position[k] -= block.begin, words.address[k] += block.displacement;
            member = block.index;
        } else {
            take<true>(tables, step, words);
        }
        at = entry<unsigned>(tables, step.next, member);
    }
    return 0;
}

// A copy of this for each word would take seconds to compile.
static __device__ __noinline__ long long descend_alone(const u64* tables, unsigned at, Position position)
{
    Some<1> word = {{position}, {nullptr}};
    descend(tables, at, word);
    return (long long)word.address[0] + word.position[0];
}
#endif

// Spelled out, a step's numbers are operands and need no loads. `#pragma unroll` would keep a loop.
template <int S> INLINE void take_from(const Chain& chain, Words& words)
{
    take<false>(chain.tables, chain.steps[S], words);  // an empty chain has a step that does nothing
    if constexpr (S + 1 < CHAIN)
        if (S + 1 < chain.length)
            take_from<S + 1>(chain, words);
}

INLINE void locate(const Chain& chain, char* user, Words& words)
{
    EACH(k) words.address[k] = user;
    if constexpr (UNROLLED) {
        take_from<0>(chain, words);
    } else {
#pragma unroll 1
        for (int s = 0; s < chain.length; s++)
            take<false>(chain.tables, chain.steps[s], words);
    }
#if TREE
    if (const unsigned at = descend(chain.tables, chain.tree, words)) {
        EACH(k) words.address[k] += descend_alone(chain.tables, at, words.position[k]);
        return;
    }
#endif
    EACH(k) words.address[k] += words.position[k];
}
