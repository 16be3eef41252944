// Moves permuted axes. The packed bytes are seen as a matrix whose rows are the items of one
// repeat. Neighbouring rows are close in user memory, so a tile goes through shared memory: down
// its columns on the user's side, and along its rows on the packed side.
//
// The fragment begins and ends on a word, and neither side of a tile is longer than THREADS. A tile
// has 2^TILE_BITS words.

#define PADDING (WORD_BYTES < 4 ? 4 / WORD_BYTES : 1)  // a bank, after each row

typedef struct {
    Position top, left, row_bytes;  // in the packed bytes
    unsigned height, width, pitch;
} Tile;

// A thread's words on one side: evenly spaced, in one row or one column.
typedef struct {
    Position position, step;   // in the packed bytes
    unsigned slot, hop;        // in the tile
    unsigned index, gap, end;  // along the line
} Line;

INLINE Line line_of(const Tile tile, unsigned row, unsigned column, unsigned down, unsigned along)
{
    const bool inside = row < tile.height && column < tile.width;
    const Line line = {(tile.top + row) * tile.row_bytes + tile.left + column * WORD_BYTES,
                       down * tile.row_bytes + along * WORD_BYTES,
                       row * tile.pitch + column, down * tile.pitch + along,
                       down ? row : column, down + along,
                       inside ? (down ? tile.height : tile.width) : 0};
    return line;
}

INLINE Position at(const Line line, int k) { return line.position + k * line.step; }

INLINE bool has(const Line line, int k, const Slab slab)
{
    return (line.index + k * line.gap < line.end) & (at(line, k) - slab.start < slab.stop - slab.start);
}

MOVE(Job)
{
    SHARED Word slots[THREADS * WORDS + THREADS * PADDING];
    PARAMETER const Fragment* fragment = &JOB->fragment;
    const Slab slab = THIS_SLAB;
    const Tables tables = TABLES_OF(JOB->chain, user_tables);
    const unsigned row_bits = fragment->row_bits, column_bits = TILE_BITS - row_bits;
    const unsigned rows = 1 << row_bits, columns = 1 << column_bits, across = fragment->across;
    const Position row_bytes = fragment->row_bytes;
    const Position end_row = slab.last ? fragment->end_row : fragment->slab_rows;
    const Position top = (slab.first ? fragment->first_row : 0) + (Position)(BLOCK / across) * rows;
    const Position left = (Position)(BLOCK % across) * columns * WORD_BYTES;
    const Tile tile = {top, left, row_bytes,
                       (unsigned)min((Position)rows, end_row - min(top, end_row)),
                       (unsigned)min((Position)columns, (row_bytes - left) / WORD_BYTES),
                       columns + PADDING};

    const unsigned t = THREAD;
    const Line laid_out = line_of(tile, t & (rows - 1), t >> row_bits, 0, THREADS >> row_bits);
    const Line contiguous = line_of(tile, t >> column_bits, t & (columns - 1), THREADS >> column_bits, 0);

    // In place of a word outside the fragment, a thread loads the first one and stores nothing.
    Words words;
    EACH(k) words.position[k] = has(laid_out, k, slab) ? at(laid_out, k) : slab.start;
    locate(&JOB->chain, tables, slab.user, &words);

    // PoCL 3.1 garbles booleans that live across a barrier, so all are worked out anew after it.
    Word word[WORDS];
    if (ends.packing) {
        EACH(k) word[k] = WORD_AT(words.address[k]);
        EACH(k) slots[laid_out.slot + k * laid_out.hop] = word[k];
        OPAQUE Line kept = contiguous;
        BARRIER;
        const Line line = kept;
        EACH(k) word[k] = slots[line.slot + k * line.hop];
        EACH(k) if (has(line, k, slab)) WORD_AT(slab.packed + at(line, k)) = word[k];
    } else {
        EACH(k) word[k] = WORD_AT(slab.packed + (has(contiguous, k, slab) ? at(contiguous, k) : slab.start));
        EACH(k) slots[contiguous.slot + k * contiguous.hop] = word[k];
        OPAQUE Line kept = laid_out;
        BARRIER;
        const Line line = kept;
        EACH(k) word[k] = slots[line.slot + k * line.hop];
        EACH(k) if (has(line, k, slab)) WORD_AT(words.address[k]) = word[k];
    }
}
