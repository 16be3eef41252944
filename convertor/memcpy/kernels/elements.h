// Loads and stores for `move_element` in `paired.h`. An element in a record may be unaligned.
// Its bytes are volatile then, or NVRTC merges the two branches into the aligned one.

#define BY_ELEMENT

INLINE u64 load(GLOBAL const char* at, const int bytes)
{
    if (bytes == 8 && (u64)at % 8 == 0)
        return *(GLOBAL const u64*)at;
    if (bytes == 4 && (u64)at % 4 == 0)
        return *(GLOBAL const unsigned*)at;
    if (bytes == 2 && (u64)at % 2 == 0)
        return *(GLOBAL const unsigned short*)at;
    u64 value = 0;
    for (int i = 0; i < bytes; i++)
        value |= (u64)((GLOBAL const volatile unsigned char*)at)[i] << 8 * i;
    return value;
}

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
