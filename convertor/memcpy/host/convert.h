/* Numbers between their native form and external32. */
#include "engine.h"
#include "lines.h"

INLINE uint64_t load(const char *from, int bytes, bool big_endian, bool is_signed)
{
    uint16_t two;
    uint32_t four;
    uint64_t eight;
    big_endian &= __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    switch (bytes) {
    case 1:
        return (uint8_t)*from;
    case 2:
        memcpy(&two, from, 2);
        return big_endian ? __builtin_bswap16(two) : two;
    case 4:
        memcpy(&four, from, 4);
        four = big_endian ? __builtin_bswap32(four) : four;
        return is_signed ? (uint64_t)(int32_t)four : four;
    default:
        memcpy(&eight, from, 8);
        return big_endian ? __builtin_bswap64(eight) : eight;
    }
}

INLINE void store(char *to, int bytes, bool big_endian, uint64_t value)
{
    big_endian &= __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    uint16_t two = big_endian ? __builtin_bswap16((uint16_t)value) : (uint16_t)value;
    uint32_t four = big_endian ? __builtin_bswap32((uint32_t)value) : (uint32_t)value;
    uint64_t eight = big_endian ? __builtin_bswap64(value) : value;
    switch (bytes) {
    case 1: *to = (char)value; break;
    case 2: memcpy(to, &two, 2); break;
    case 4: memcpy(to, &four, 4); break;
    default: memcpy(to, &eight, 8);
    }
}

typedef struct {
    char *native, *external;
    int64_t native_step, external_step;
    int64_t rows, count; /* so many rows, a step apart, of so many numbers */
    bool packing;
} Numbers;

/* Returns the bits that did not fit. */
INLINE uint64_t convert_row(char *restrict native, char *restrict external, int64_t count,
                            bool packing, int wide, int narrow, bool is_signed)
{
    uint64_t lost = 0;
    for (int64_t i = 0; i < count; i++) {
        if (packing) {
            uint64_t value = load(native + i * wide, wide, false, is_signed);
            store(external + i * narrow, narrow, true, value);
            if (narrow < wide)
                lost |= (value + (is_signed ? 1u << 31 : 0)) >> 8 * narrow % 64;
        } else {
            store(native + i * wide, wide, false, load(external + i * narrow, narrow, true, is_signed));
        }
    }
    return lost;
}

INLINE uint64_t convert_rows(Numbers n, int64_t count, bool packing, int wide, int narrow, bool is_signed)
{
    uint64_t lost = 0;
    for (int64_t row = 0; row < n.rows; row++)
        lost |= convert_row(n.native + row * n.native_step, n.external + row * n.external_step,
                            count, packing, wide, narrow, is_signed);
    return lost;
}

INLINE uint64_t convert_as(Numbers n, int wide, int narrow, bool is_signed)
{
    /* The fields of a record are short, and a vector loop takes long to begin. */
#define WITH(count)                                                          \
    (n.packing ? convert_rows(n, count, true, wide, narrow, is_signed)       \
               : convert_rows(n, count, false, wide, narrow, is_signed))
    return n.count == 1 ? WITH(1) : n.count == 2 ? WITH(2) : n.count == 3 ? WITH(3) : WITH(n.count);
}

/* One row, written past the cache. */
INLINE void reverse_streaming(Numbers n, int width)
{
    char *from = n.packing ? n.native : n.external, *to = n.packing ? n.external : n.native;
    int64_t length = n.count * width, done = lesser(to_next_line(to), length);
    done = done % width ? length : done;
    convert_row(from, to, done / width, true, width, width, false);
    for (; done + LINE <= length; done += LINE) {
        _Alignas(LINE) char line[LINE];
        prefetch(from + done + AHEAD_BYTES);
        convert_row(from + done, line, LINE / width, true, width, width, false);
        stream_line(to + done, line);
    }
    convert_row(from + done, to + done, (length - done) / width, true, width, width, false);
}

INLINE uint64_t reverse(Numbers n, bool streaming, int width)
{
    if (!streaming || n.rows > 1)
        return convert_as(n, width, width, false);
    reverse_streaming(n, width);
    return 0;
}

bool CONVERT(const Pattern *pattern, char *native, char *external, int64_t periods, bool packing,
             bool streaming)
{
    uint64_t lost = 0;
    for (const Span *span = pattern->spans; span < pattern->spans + pattern->count; span++) {
        Numbers n = {native, external, pattern->native, pattern->external, periods, span->count, packing};
        if (pattern->count == 1)
            n.rows = 1, n.count *= periods;
        if (span->native > span->external)
            lost |= span->native == 4 ? convert_as(n, 4, 2, false)
                    : span->is_signed ? convert_as(n, 8, 4, true)
                                      : convert_as(n, 8, 4, false);
        else
            lost |= span->native == 8   ? reverse(n, streaming, 8)
                    : span->native == 4 ? reverse(n, streaming, 4)
                    : span->native == 2 ? reverse(n, streaming, 2)
                                        : reverse(n, streaming, 1);
        native += span->count * span->native, external += span->count * span->external;
    }
    return !lost;
}
