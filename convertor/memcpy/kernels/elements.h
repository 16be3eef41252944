// What every `move_element` of `paired.h` begins with. An element in a record may be unaligned.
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
