/* Permuted axes, through a tile in the cache, so that both sides are touched in whole lines. */
#ifndef CONVERTOR_TILES_H
#define CONVERTOR_TILES_H

#include "engine.h"
#include "loops.h"

/* One side of a transposition: rows `pitch` apart, of elements `stride` apart. */
typedef struct {
    char *base;
    int64_t pitch, stride;
} Rows;

#ifdef __SSE2__
/* Transposes the square of `size`-byte elements whose rows are one vector each. */
INLINE void transpose_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                             int size)
{
    const int side = 16 / size;
    __m128i rows[16], next[16];
    _Pragma("GCC unroll 16") for (int i = 0; i < side; i++)
        rows[i] = _mm_loadu_si128((const __m128i *)(from + i * from_pitch));
    _Pragma("GCC unroll 4") for (int round = 1; round < side; round *= 2) {
        _Pragma("GCC unroll 8") for (int i = 0; i < side / 2; i++) {
            __m128i a = rows[i], b = rows[i + side / 2];
#define INTERLEAVED(half)                                                             \
    (size == 1 ? _mm_unpack##half##_epi8(a, b) : size == 2 ? _mm_unpack##half##_epi16(a, b) \
     : size == 4 ? _mm_unpack##half##_epi32(a, b) : _mm_unpack##half##_epi64(a, b))
            next[2 * i] = INTERLEAVED(lo), next[2 * i + 1] = INTERLEAVED(hi);
#undef INTERLEAVED
        }
        _Pragma("GCC unroll 16") for (int i = 0; i < side; i++)
            rows[i] = next[i];
    }
    _Pragma("GCC unroll 16") for (int i = 0; i < side; i++)
        _mm_storeu_si128((__m128i *)(to + i * to_pitch), rows[i]);
}

/* Turns 16 / `size` contiguous rows into columns of the tile, up to the last whole square. */
static int64_t transpose_squares(char *tile, int64_t pitch, Rows from, int64_t columns,
                                 int64_t size)
{
    int64_t done = 0;
#define SIZED(width)                                                                           \
    if (size == width)                                                                         \
        for (; done + 16 / width <= columns; done += 16 / width)                               \
            transpose_square(tile + done * pitch, pitch, from.base + done * width, from.pitch, \
                             width);
    SIZED(1) SIZED(2) SIZED(4) SIZED(8)
#undef SIZED
    return done;
}
#else
static int64_t transpose_squares(char *tile, int64_t pitch, Rows from, int64_t columns,
                                 int64_t size)
{
    return 0;
}
#endif

/* Turns `rows` rows of `from` into columns of the tile. */
static void fill_tile(char *tile, int64_t pitch, Rows from, int64_t rows, int64_t columns,
                      int64_t size)
{
    int64_t side = from.stride == size && size <= 8 && 16 % size == 0 ? 16 / size : 1;
    for (int64_t row = 0; row < rows;) {
        int64_t group = row + side <= rows ? side : 1;
        for (int64_t i = 0; i < group; i++)
            prefetch_runs(from.base + (greater(TILE_AHEAD, side) + i) * from.pitch, from.stride,
                          columns, size);
        int64_t done =
            group > 1 ? transpose_squares(tile + row * size, pitch, from, columns, size) : 0;
        for (; group--; row++, from.base += from.pitch)
            if (done < columns)
                copy_near(tile + done * pitch + row * size, pitch, from.base + done * from.stride,
                             from.stride, columns - done, size);
    }
}

/* How long to make the first tile, so that the others begin on a line. */
INLINE int64_t first_step(Rows side, int64_t step, int64_t size)
{
    int64_t past = (uintptr_t)side.base % LINE;
    return side.stride == size && past % size == 0 && past / size < step ? step - past / size
                                                                         : step;
}

/* Element j of row i of `from` becomes element i of row j of `to`. */
static void transpose_band(Rows to, Rows from, int64_t rows, int64_t columns, int64_t size,
                           bool streaming)
{
    _Alignas(LINE) char tile[TILE_BYTES];
    int64_t height = lesser(rows + LINE, greater(2, TILE_WRITE / size));
    int64_t pitch = (height * size + LINE - 1) / LINE * LINE | LINE; /* odd, to spread over sets */
    int64_t width = lesser(greater(2, TILE_READ / size), TILE_BYTES / pitch);
    width -= width >= 16 ? width % 16 : 0;
    streaming = streaming && to.stride == size && rows * size >= 4 * LINE;

    for (int64_t j = 0, wide = first_step(from, width, size); j < columns;
         j += wide, wide = width) {
        wide = lesser(wide, columns - j);
        for (int64_t i = 0, high = first_step(to, height, size); i < rows;
             i += high, high = height) {
            high = lesser(high, rows - i);
            Rows corner = {from.base + i * from.pitch + j * from.stride, from.pitch, from.stride};
            fill_tile(tile, pitch, corner, high, wide, size);
            char *row = to.base + j * to.pitch + i * to.stride;
            for (int64_t k = 0; k < wide; k++, row += to.pitch) {
                if (streaming)
                    prefetch_ends(row + TILE_AHEAD * to.pitch, high * size);
                else
                    prefetch_runs(row + TILE_AHEAD * to.pitch, to.stride, high, size);
                if (streaming)
                    stream_bytes(row, tile + k * pitch, high * size);
                else if (to.stride == size)
                    copy_bytes(row, tile + k * pitch, high * size);
                else
                    copy_near(row, to.stride, tile + k * pitch, size, high, size);
            }
        }
    }
}

/* In bands of rows, whose pages stay in the TLB from one column of tiles to the next. */
static void transpose(Rows to, Rows from, int64_t rows, int64_t columns, int64_t size,
                      bool streaming)
{
    for (int64_t done = 0; done < rows; done += BAND_ROWS) {
        transpose_band(to, from, lesser(BAND_ROWS, rows - done), columns, size, streaming);
        to.base += BAND_ROWS * to.stride, from.base += BAND_ROWS * from.pitch;
    }
}

/* `count` items of a tiled node, from its descendant `axis` down. */
static void move_tiles(const Node *node, const Node *axis, char *user, char *packed, int64_t count,
                       bool packing, bool streaming)
{
    const Node *inner = axis->child;
    if (inner->kind != RUN) {
        for (int64_t i = 0; i < axis->count; i++)
            move_tiles(node, inner, user + i * axis->stride, packed + i * inner->size, count,
                       packing, streaming);
        return;
    }
    Rows laid_out = {user, axis->stride, node->stride};
    Rows contiguous = {packed, node->child->size, inner->size};
    if (packing)
        transpose(contiguous, laid_out, axis->count, count, inner->size, streaming);
    else
        transpose(laid_out, contiguous, count, axis->count, inner->size, streaming);
}

#endif
