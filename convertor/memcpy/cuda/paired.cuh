// Moves between two layouts: the message's, and one over packed bytes that are not contiguous
// either. With COMBINE, a word is one element, and an unpack combines it with the one in place.

struct Pair {
    u64 words;
    Chain user, packed;
};

extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Pair pair)
{
    constexpr u64 LANES = 32;
    const u64 thread = (u64)blockIdx.x * THREADS + threadIdx.x;
    const u64 mine = thread / LANES * LANES * WORDS + thread % LANES;
    if (mine >= pair.words)
        return;
    auto has = [&](int k) { return mine + k * LANES < pair.words; };

    Words user;
    EACH(k) user.position[k] = (has(k) ? mine + k * LANES : mine) * WORD_BYTES;
    Words packed = user;
    locate(pair.user, ends.user, user);
    locate(pair.packed, ends.packed, packed);

    Word word[WORDS];
#ifdef COMBINE
    // An element in a packed record may be unaligned.
    EACH(k) {
        if ((u64)packed.address[k] % WORD_BYTES == 0)
            word[k] = *(const Word*)packed.address[k];
        else
            memcpy(&word[k], packed.address[k], WORD_BYTES);
    }
    EACH(k) if (has(k)) accumulate((Word*)user.address[k], word[k]);
#else
    EACH(k) word[k] = *(const Word*)(ends.packing ? user.address[k] : packed.address[k]);
    EACH(k) if (has(k)) *(Word*)(ends.packing ? packed.address[k] : user.address[k]) = word[k];
#endif
}
