// Carries out many copies in one launch. Their records are in device memory, and the parameters say
// only how far their arrays and slots have moved. It is given:
//
//   ORIGINS           how many such distances there is room for
//   ELEMENT           and all else of `arithmetic.cuh`, if the copies compute

typedef struct {
    i64 shifts[ORIGINS];
} Origins;

typedef struct {
    Address first;    // before its origin's shift
    u64 factor;       // of a source
    unsigned origin;
    unsigned scales;  // whether it has a factor
    Chain chain;
} Side;

// A cell of `cells.py`. Its target follows it, and then its sources in order.
typedef struct {
    u64 first, end;  // the words to move
    unsigned first_block, sources;
} Record;

#define HAS(k) (mine + k * LANES < end)

INLINE Words located(const Side* side, const Origins& origins, u64 mine, u64 end)
{
    Words words;
    EACH(k) words.position[k] = (Position)(HAS(k) ? mine + k * LANES : mine) * WORD_BYTES;
    const Tables tables = TABLES_OF(side->chain, user_tables);
    locate(&side->chain, tables, side->first + origins.shifts[side->origin], &words);
    return words;
}

// The table begins with the place of each block's record, in units of 8 bytes.
extern "C" __global__ void __launch_bounds__(THREADS)
    move(const IN_PLACE Origins origins, const u64* __restrict__ table)
{
    const Record* record = (const Record*)(table + ((const unsigned*)table)[BLOCK]);
    const u64 thread = (u64)(BLOCK - record->first_block) * THREADS + THREAD, end = record->end;
    const u64 mine = record->first + thread / LANES * LANES * WORDS + thread % LANES;
    if (mine >= end)
        return;

    const Side* sides = (const Side*)(record + 1);
    const Words target = located(sides, origins, mine, end);
    Word value[WORDS];
#if COMBINES && !ATOMIC
    EACH(k) value[k] = WORD_AT(target.address[k]);
    for (const Side* side = sides + 1; side <= sides + record->sources; side++) {
        const Words source = located(side, origins, mine, end);
        Word term[WORDS];
        EACH(k) term[k] = WORD_AT(source.address[k]);
        if (side->scales)
            EACH(k) term[k] = scaled(term[k], side->factor);
        EACH(k) value[k] = combined(value[k], term[k]);
    }
#else
    const Words source = located(sides + 1, origins, mine, end);
    EACH(k) value[k] = WORD_AT(source.address[k]);
#ifdef ELEMENT
    if (sides[1].scales)
        EACH(k) value[k] = scaled(value[k], sides[1].factor);
#endif
#endif

#if ATOMIC
    EACH(k) if (HAS(k)) accumulate((Word*)target.address[k], value[k]);
#else
    EACH(k) if (HAS(k)) WORD_AT(target.address[k]) = value[k];
#endif
}
