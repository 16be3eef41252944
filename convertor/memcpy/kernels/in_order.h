// Moves a fragment in packed order. Each warp has a span of words, with nothing to check. What is
// left at the two ends of the fragment goes to the warps after those, at one byte to a thread.

#define SPAN (LANES * WORDS * WORD_BYTES)

MOVE(Job)
{
    const Slab slab = THIS_SLAB;
    const Tables tables = TABLES_OF(JOB->chain, user_tables);
    const Position first = min(slab.stop, (slab.start + WORD_BYTES - 1) / WORD_BYTES * WORD_BYTES);
    const Position spans = (slab.stop - first) / SPAN;
    const Position warp = (Position)BLOCK * (THREADS / LANES) + THREAD / LANES;
    const Position lane = THREAD % LANES;

    const bool in_span = warp < spans;
    Position mine = first + warp * SPAN + lane * WORD_BYTES;
    if (!in_span) {
        mine = slab.start + (warp - spans) * LANES + lane;
        mine += mine < first ? 0 : spans * SPAN;
        if (mine >= slab.stop)
            return;
    }

    Words words;
    EACH(k) words.position[k] = mine + k * (in_span ? LANES * WORD_BYTES : 0);
    locate(&JOB->chain, tables, slab.user, &words);

    // All loads go out before the first store.
    Word word[WORDS];
    GLOBAL Word* packed = (GLOBAL Word*)(slab.packed + mine);
    if (!in_span) {
        GLOBAL char *contiguous = slab.packed + mine, *user = words.address[0];
        *(ends.packing ? contiguous : user) = *(ends.packing ? user : contiguous);
    } else if (ends.packing) {
        // Lines that are mostly gap should be the first to leave the cache again.
        if (WORD_BYTES >= 8 && !SEARCHES && JOB->fragment.sparse)
            EACH(k) word[k] = READ_ONCE((GLOBAL const Word*)words.address[k]);
        else
            EACH(k) word[k] = WORD_AT(words.address[k]);
        EACH(k) packed[k * LANES] = word[k];
    } else {
        EACH(k) word[k] = packed[k * LANES];
        EACH(k) WORD_AT(words.address[k]) = word[k];
    }
}
