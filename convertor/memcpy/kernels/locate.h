// From a packed position to an address, for any layout.

typedef struct {
    Address tables;
    unsigned tree;  // the step to go on with after the chain, or 0
    int length;
    Step steps[CHAIN];
} Chain;

// What the steps look things up in.
typedef struct {
    GLOBAL const u64* entries;
    GLOBAL const char* indices;
} Tables;

#define TABLES_OF(chain, buffer) \
    {(GLOBAL const u64*)WHOLE(buffer, (chain).tables), WHOLE(index_buffer, 0)}
#define ENTRY(type, table, index) READ_OFTEN((GLOBAL const type*)(tables.entries + (table)) + (index))

INLINE i64 repeat(const Step step, Position* position)
{
    return (i64)(Offset)divide(step, position) * step.stride;
}

#if IRREGULAR
INLINE Offset look_up(const Tables tables, const Step step, Position* position)
{
    return ENTRY(Offset, step.displacements, divide(step, position));
}

// The indices have been checked. Their address is split over two fields that this step has spare.
INLINE i64 pick(const Tables tables, const Step step, Position* position)
{
    GLOBAL const i64* indices =
        (GLOBAL const i64*)WHOLE(tables.indices, (u64)step.guide << 32 | step.starts);
    return READ_OFTEN(indices + divide(step, position)) * step.stride;
}

typedef struct {
    Position index, begin, end;
    Offset displacement;  // of a ragged block
    i64 distance;         // of a sequence's member, which may be another array
} Block;

INLINE bool holds(const Block block, Position position)
{
    return position - block.begin < block.end - block.begin;
}

INLINE Block block_at(const Tables tables, const Step step, Position index, const bool member)
{
    const Block block = {index, ENTRY(Position, step.starts, index), 0,
                         member ? 0 : ENTRY(Offset, step.displacements, index),
                         member ? ENTRY(i64, step.displacements, index) : 0};
    return block;
}

// The guide holds the block at every 2^shift bytes, which mostly leaves two neighbours to choose
// from. Both are fetched at once, because every load that waits for another delays the payload.
INLINE Block search(const Tables tables, const Step step, Position position, const bool member)
{
    Position low = ENTRY(Position, step.guide, position >> step.shift);
    Position high = ENTRY(Position, step.guide, (position >> step.shift) + 1);
    while (high - low > 1) {
        const Position middle = (low + high) / 2;
        if (ENTRY(Position, step.starts, middle) <= position)
            low = middle;
        else
            high = middle - 1;
    }
    Block here = block_at(tables, step, low, member), there = block_at(tables, step, high, member);
    here.end = there.begin, there.end = ENTRY(Position, step.starts, high + 1);
    if (position < there.begin)
        return here;
    return there;
}
#endif

// A thread's words, on their way from packed positions to addresses.
typedef struct {
    Position position[WORDS];
    GLOBAL char* address[WORDS];
} Words;

// Takes the first `n` words one step. One of the chain can only be of the kinds that the kernel is
// compiled for. One of a tree may be of `any`.
INLINE void take(const Tables tables, const Step step, Words* words, const int n, const bool any)
{
#if IRREGULAR
    if ((any || TABLES) && step.kind == TABLE) {
        EACH_OF(k, n) words->address[k] += look_up(tables, step, &words->position[k]);
        return;
    }
    if ((any || INDICES) && step.kind == INDEX) {
        EACH_OF(k, n) words->address[k] += pick(tables, step, &words->position[k]);
        return;
    }
    if ((any || SEARCHES) && step.kind == SEARCH) {
        // They are near each other, so one block often holds them all.
        Block block = {0};
        EACH_OF(k, n) {
            if (!holds(block, words->position[k]))
                block = search(tables, step, words->position[k], false);
            words->position[k] -= block.begin, words->address[k] += block.displacement;
        }
        return;
    }
#endif
    EACH_OF(k, n) words->address[k] += repeat(step, &words->position[k]);
}

#if TREE
// Follows the steps that are stored in the tables, for as long as the words are in one member of
// each sequence. Returns the step at which they part, or 0.
INLINE unsigned descend(const Tables tables, unsigned at, Words* words, const int n)
{
    while (at) {
        const Step step = *(GLOBAL const Step*)(tables.entries + at);
        Position member = 0;
        if (step.kind == MEMBERS) {
            const Block block = search(tables, step, words->position[0], true);
            EACH_OF(k, n) if (!holds(block, words->position[k])) return at;
            EACH_OF(k, n) words->position[k] -= block.begin, words->address[k] += block.distance;
            member = block.index;
        } else {
            take(tables, step, words, n, true);
        }
        at = ENTRY(unsigned, step.next, member);
    }
    return 0;
}

// A copy of this for each word would take seconds to compile.
NOT_INLINE i64 descend_alone(
    GLOBAL const u64* entries, GLOBAL const char* indices, unsigned at, Position position)
{
    const Tables tables = {entries, indices};
    GLOBAL char* const origin = (GLOBAL char*)entries;  // any will do
    Words word;
    word.position[0] = position, word.address[0] = origin;
    descend(tables, at, &word, 1);
    return word.address[0] - origin + word.position[0];
}
#endif

INLINE void locate(PARAMETER const Chain* chain, const Tables tables, GLOBAL char* user, Words* words)
{
    EACH(k) words->address[k] = user;
#if UNROLLED
    // Spelled out, a step's numbers are operands and need no loads. `#pragma unroll` would keep a
    // loop. An empty chain has a step that does nothing.
#define TAKE(s) take(tables, chain->steps[s % CHAIN], words, WORDS, false)
#define THEN(s, rest) if (s < CHAIN && s < chain->length) { TAKE(s); rest }
    TAKE(0);
    THEN(1, THEN(2, THEN(3, THEN(4, THEN(5, ;)))))
#else
#pragma unroll 1
    for (int s = 0; s < chain->length; s++)
        take(tables, chain->steps[s], words, WORDS, false);
#endif
#if TREE
    const unsigned at = descend(tables, chain->tree, words, WORDS);
    if (at) {
        EACH(k)
            words->address[k] += descend_alone(tables.entries, tables.indices, at, words->position[k]);
        return;
    }
#endif
    EACH(k) words->address[k] += words->position[k];
}
