// Elements for `paired.h` that change their width or the order of their bytes. A float counts as
// an unsigned integer. It is given:
//
//   SIGNED            whether the integers are
//   AS_INDEX          whether to pack them as indices from 0 up to `limit`, and not as external32

INLINE void store(GLOBAL char* at, const int bytes, u64 value)
{
    if (bytes == 8 && (u64)at % 8 == 0)
        *(GLOBAL u64*)at = value;
    else if (bytes == 4 && (u64)at % 4 == 0)
        *(GLOBAL unsigned*)at = (unsigned)value;
    else if (bytes == 2 && (u64)at % 2 == 0)
        *(GLOBAL unsigned short*)at = (unsigned short)value;
    else
        for (int i = 0; i < bytes; i++)
            ((GLOBAL volatile char*)at)[i] = (char)(value >> 8 * i);
}

INLINE u64 reversed(u64 value, const int bytes)
{
    u64 result = 0;
    for (int i = 0; i < bytes; i++)
        result = result << 8 | (value >> 8 * i & 0xff);
    return result;
}

// The value of the lowest `bytes`.
INLINE u64 extended(u64 value, const int bytes)
{
    const int spare = 64 - 8 * bytes;
    return SIGNED ? (u64)((i64)(value << spare) >> spare) : value << spare >> spare;
}

INLINE bool move_element(GLOBAL char* user, GLOBAL char* packed, bool packing, u64 limit)
{
    if (!packing) {
        const u64 value = reversed(load(packed, PACKED_BYTES), PACKED_BYTES);
        store(user, WORD_BYTES, extended(value, PACKED_BYTES));
        return true;
    }
    const u64 value = extended(load(user, WORD_BYTES), WORD_BYTES);
#if AS_INDEX
    const u64 index = SIGNED && (i64)value < 0 ? value + limit : value;
    store(packed, PACKED_BYTES, index);
    return index < limit;
#else
    store(packed, PACKED_BYTES, reversed(value, PACKED_BYTES));
    return extended(value, PACKED_BYTES) == value;
#endif
}
