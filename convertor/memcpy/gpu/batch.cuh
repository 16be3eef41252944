// Moves several whole layouts in one launch. All that it knows of them is in its parameters, so
// the pieces may lie anywhere, and nothing is uploaded or kept. It is given:
//
//   BATCH_BYTES       the room for the pieces
//   BY_ELEMENT        for an unpack with an operation, as in paired.h

typedef struct {
    Address user, packed;
    unsigned words, first_block;
    Chain chain;
} Piece;

typedef struct {
    unsigned count, packing;
} Head;

typedef struct {
    Piece pieces[BATCH_BYTES / sizeof(Piece)];
} Batch;

#define HAS(k) (mine + k * LANES < piece->words)

extern "C" __global__ void __launch_bounds__(THREADS)
    move(const Head head, const IN_PLACE Batch batch)
{
    unsigned low = 0, high = head.count - 1;
    while (low < high) {
        const unsigned middle = (low + high + 1) / 2;
        if (batch.pieces[middle].first_block <= BLOCK)
            low = middle;
        else
            high = middle - 1;
    }
    const Piece* piece = &batch.pieces[low];
    const unsigned thread = (BLOCK - piece->first_block) * THREADS + THREAD;
    const unsigned mine = thread / LANES * LANES * WORDS + thread % LANES;
    if (mine >= piece->words)
        return;

    Words user;
    EACH(k) user.position[k] = (HAS(k) ? mine + k * LANES : mine) * WORD_BYTES;
    const Tables tables = TABLES_OF(piece->chain, user_tables);
    locate(&piece->chain, tables, piece->user, &user);

    Word* packed = (Word*)piece->packed + mine;
#ifdef BY_ELEMENT
    EACH(k) if (HAS(k)) move_element(user.address[k], (const char*)(packed + k * LANES), false, 0);
#else
    Word word[WORDS];
    if (head.packing) {
        EACH(k) word[k] = WORD_AT(user.address[k]);
        EACH(k) if (HAS(k)) packed[k * LANES] = word[k];
    } else {
        EACH(k) word[k] = packed[HAS(k) ? k * LANES : 0];
        EACH(k) if (HAS(k)) WORD_AT(user.address[k]) = word[k];
    }
#endif
}
