// Moves between two layouts: the message's, and one over packed bytes that are not contiguous
// either. A word has WORD_BYTES in the message and PACKED_BYTES on the other side.
//
// With BY_ELEMENT, a word is one element, and the source before this one says what becomes of it:
//
//   bool move_element(user, packed, packing, limit)    false for a value that is out of range

typedef struct {
    u64 first, end;  // the words to move
    u64 limit;
    Address flag;  // a byte that is set if any value is out of range
    Chain user, packed;
} Pair;

#define HAS(k) (mine + k * LANES < JOB->end)

MOVE(Pair)
{
    const u64 thread = (u64)BLOCK * THREADS + THREAD;
    const u64 mine = JOB->first + thread / LANES * LANES * WORDS + thread % LANES;
    if (mine >= JOB->end)
        return;

    Words user, packed;
    EACH(k) {
        const Position word = HAS(k) ? mine + k * LANES : mine;
        user.position[k] = word * WORD_BYTES, packed.position[k] = word * PACKED_BYTES;
    }
    const Tables ours = TABLES_OF(JOB->user, user_tables);
    const Tables theirs = TABLES_OF(JOB->packed, packed_tables);
    locate(&JOB->user, ours, WITHIN(user_buffer, ends.user), &user);
    locate(&JOB->packed, theirs, WITHIN(packed_buffer, ends.packed), &packed);

#ifdef BY_ELEMENT
    EACH(k) {
        if (HAS(k) && !move_element(user.address[k], packed.address[k], ends.packing, JOB->limit))
            *WHOLE(flag_buffer, JOB->flag) = 1;
    }
#else
    Word word[WORDS];
    EACH(k) word[k] = WORD_AT(ends.packing ? user.address[k] : packed.address[k]);
    EACH(k) if (HAS(k)) WORD_AT(ends.packing ? packed.address[k] : user.address[k]) = word[k];
#endif
}
