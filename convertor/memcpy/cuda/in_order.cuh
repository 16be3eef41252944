// Moves a window in packed order. Each warp has a span of words, with nothing to check. What is
// left at the two ends of the window goes to the warps after those, at one byte to a thread.

extern "C" __global__ void __launch_bounds__(THREADS)
    move(const Ends ends, const Window window, const Chain chain)
{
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

    Position position[WORDS];
    char* user[WORDS];
    EACH(k) position[k] = mine + k * (in_span ? LANES * WORD_BYTES : 0);
    locate(chain, slab.user, position, user);

    // All loads go out before the first store.
    Word word[WORDS], *packed = (Word*)(slab.packed + mine);
    if (!in_span) {
        char* byte = slab.packed + mine;
        *(ends.packing ? byte : user[0]) = *(ends.packing ? user[0] : byte);
    } else if (ends.packing) {
        EACH(k) word[k] = *(const Word*)user[k];
        EACH(k) packed[k * LANES] = word[k];
    } else {
        EACH(k) word[k] = packed[k * LANES];
        EACH(k) *(Word*)user[k] = word[k];
    }
}
