// The element of `paired.h` for an unpack with an operation.

INLINE bool move_element(char* user, const char* packed, bool, u64)
{
#if WORD_BYTES == 16
    const u64 halves[2] = {load(packed, 8), load(packed + 8, 8)};
    accumulate((Word*)user, as<Word>(halves));
#else
    accumulate((Word*)user, (Word)load(packed, WORD_BYTES));
#endif
    return true;
}
