// Moves a window in packed order. Each warp has a span of words, with nothing to check. What is
// left at the two ends of the window goes to the warps after those, at one byte to a thread.

extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Job job)
{
    const auto& [window, chain] = job;
    constexpr Position LANES = 32, SPAN = LANES * WORDS * WORD_BYTES;
    const Slab slab(ends, window);
    const Position first = min(slab.stop, (slab.start + WORD_BYTES - 1) / WORD_BYTES * WORD_BYTES);
    const Position spans = (slab.stop - first) / SPAN;
    const Position warp = (Position)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
    const Position lane = threadIdx.x % LANES;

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
    locate(chain, slab.user, words);

    // All loads go out before the first store.
    Word word[WORDS], *packed = (Word*)(slab.packed + mine);
    if (!in_span) {
        char *dense = slab.packed + mine, *user = words.address[0];
        *(ends.packing ? dense : user) = *(ends.packing ? user : dense);
    } else if (ends.packing) {
        // Lines that are mostly gap should be the first to leave the cache again.
        if (WORD_BYTES >= 8 && !SEARCHES && window.sparse)
            EACH(k) word[k] = __ldcs((const Word*)words.address[k]);
        else
            EACH(k) word[k] = *(const Word*)words.address[k];
        EACH(k) packed[k * LANES] = word[k];
    } else {
        EACH(k) word[k] = packed[k * LANES];
        EACH(k) *(Word*)words.address[k] = word[k];
    }
}
