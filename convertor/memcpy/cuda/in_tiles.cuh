// Moves permuted axes. The packed bytes are seen as a matrix whose rows are the items of one
// repeat. Neighbouring rows are close in user memory, so a tile goes through shared memory: down
// its columns on the user's side, and along its rows on the packed side.
//
// The window begins and ends on a word, and neither side of a tile is longer than THREADS.

constexpr unsigned TILE_WORDS = THREADS * WORDS;
constexpr unsigned PADDING = WORD_BYTES < 4 ? 4 / WORD_BYTES : 1;  // a bank, after each row

// A thread's words on one side: evenly spaced, in one row or one column.
struct Line {
    Position position, step;   // in the packed bytes
    unsigned slot, hop;        // in the tile
    unsigned index, gap, end;  // along the line

    __device__ Position at(int k) const { return position + k * step; }

    __device__ bool has(int k, const Slab& slab) const
    {
        return (index + k * gap < end) & (at(k) - slab.start < slab.stop - slab.start);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) move(const Ends ends, const Job job)
{
    const auto& [window, chain] = job;
    __shared__ Word tile[TILE_WORDS + THREADS * PADDING];
    const Slab slab(ends, window);
    const unsigned row_bits = window.row_bits, column_bits = __ffs(TILE_WORDS) - 1 - row_bits;
    const unsigned rows = 1 << row_bits, columns = 1 << column_bits, pitch = columns + PADDING;
    const unsigned across = window.across;
    const Position row_bytes = window.row_bytes;
    const Position end_row = slab.last ? window.end_row : window.slab_rows;
    const Position top =
        (slab.first ? window.first_row : 0) + (Position)(blockIdx.x / across) * rows;
    const Position left = (Position)(blockIdx.x % across) * columns * WORD_BYTES;
    if (top >= end_row)
        return;
    const unsigned height = min((Position)rows, end_row - top);
    const unsigned width = min((Position)columns, (row_bytes - left) / WORD_BYTES);

    auto line = [&](unsigned row, unsigned column, unsigned down, unsigned along) {
        unsigned end = row < height && column < width ? (down ? height : width) : 0;
        return Line{(top + row) * row_bytes + left + column * WORD_BYTES,
                    down * row_bytes + along * WORD_BYTES,
                    row * pitch + column, down * pitch + along,
                    down ? row : column, down + along, end};
    };
    const unsigned t = threadIdx.x;
    const Line laid_out = line(t & (rows - 1), t >> row_bits, 0, THREADS >> row_bits);
    const Line dense = line(t >> column_bits, t & (columns - 1), THREADS >> column_bits, 0);

    // In place of a word outside the window, a thread loads the first one and stores nothing.
    Words words;
    EACH(k) words.position[k] = laid_out.has(k, slab) ? laid_out.at(k) : slab.start;
    locate(chain, slab.user, words);

    Word word[WORDS];
    if (ends.packing) {
        EACH(k) word[k] = *(const Word*)words.address[k];
        EACH(k) tile[laid_out.slot + k * laid_out.hop] = word[k];
        __syncthreads();
        EACH(k) word[k] = tile[dense.slot + k * dense.hop];
        EACH(k) if (dense.has(k, slab)) *(Word*)(slab.packed + dense.at(k)) = word[k];
    } else {
        EACH(k) word[k] = *(Word*)(slab.packed + (dense.has(k, slab) ? dense.at(k) : slab.start));
        EACH(k) tile[dense.slot + k * dense.hop] = word[k];
        __syncthreads();
        EACH(k) word[k] = tile[laid_out.slot + k * laid_out.hop];
        EACH(k) if (laid_out.has(k, slab)) *(Word*)words.address[k] = word[k];
    }
}
