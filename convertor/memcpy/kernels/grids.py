"""How a fragment of a layout is shared out among threads."""

import struct
from typing import NamedTuple

from datatypes.folding import repeat
from datatypes.layout import Layout, Repeat, first_run

from .steps import needs_64_bits

LANES = 32
# A layout that needs 64 bits is cut into slabs of about this size. On colour-plane, 64-bit
# division takes four times the instructions.
SLAB_BYTES = 512 << 20
# Items are worth tiling if they are at most this far apart, and at least this many and this long.
TILED_STRIDE, TILED_ITEMS, TILED_WORDS = 64, 4, 16
# Shorter runs, spread over more than this many times their size, are read past the cache. That
# gains a tenth on face-x, and would lose as much on colour-plane.
SPARSE_RUN, SPARSE_SPREAD = 128, 3


class Kernel(NamedTuple):
    word_bytes: int
    words: int  # that a thread has in flight
    threads: int
    tiled: bool


# Fewer words starve odd-crop, record-fields and triangle; more slow down short-ragged.
IN_ORDER = {w: Kernel(w, n, 128, False) for w, n in {1: 16, 2: 16, 4: 16, 8: 4, 16: 2}.items()}
IN_TILES = {w: Kernel(w, n, 256, True) for w, n in {1: 16, 2: 16, 4: 8, 8: 8, 16: 4}.items()}


class Fragment(NamedTuple):
    """Mirrors `Fragment` in fragment.h."""

    slab_stride: int
    slab_size: int
    start: int
    stop: int
    sparse: bool
    row_bytes: int = 0
    slab_rows: int = 0
    first_row: int = 0
    end_row: int = 0
    row_bits: int = 0
    across: int = 0

    def encoded(self, bits: int, tiled: bool) -> bytes:
        fields = self if tiled else self[:5]
        return struct.pack(f"q{len(fields) - 1}{'Q' if bits == 64 else 'I'}", *fields)


class Grid(NamedTuple):
    kernel: Kernel
    blocks: int  # in each slab
    slabs: range  # that the fragment touches
    fragment: Fragment


def slab_of(layout: Layout) -> tuple[Layout, int]:
    """A layout as copies of a slab, and their stride. The last may be cut short."""
    if needs_64_bits(layout) and isinstance(layout, Repeat):
        slabs = -(-layout.size // SLAB_BYTES)
        count = -(-layout.count // slabs)
        slab = repeat(count, layout.stride, layout.child)
        if not needs_64_bits(slab):
            return slab, count * layout.stride
    return layout, 0


class Grids:
    """The grids of one layout. It is kept with that, so it holds no reference to it."""

    def __init__(self, layout: Layout, stride: int) -> None:
        """`layout` is a slab."""
        self._size, self._stride = layout.size, stride
        rows = _interleaved(layout)
        self._rows, self._row_bytes = (rows.count, rows.child.size) if rows else (0, 0)
        low, high, _, _ = layout.reach
        self._sparse = (
            isinstance(layout, Repeat)
            and first_run(layout) < SPARSE_RUN
            and high - low > SPARSE_SPREAD * layout.size
        )

    def grid(self, start: int, stop: int, word: int) -> Grid:
        size = self._size
        first, last = start // size, (stop - 1) // size
        ends = start - first * size, stop - last * size
        fragment = Fragment(self._stride, size, *ends, self._sparse)
        slabs, longest = range(first, last + 1), stop - start
        if last > first:
            longest = size if last > first + 1 else max(size - fragment.start, fragment.stop)

        row = self._row_bytes
        if row >= TILED_WORDS * word and longest >= 2 * row and not (start | stop) % word:
            return _in_tiles(IN_TILES[word], fragment, slabs, longest, self._rows, row)
        kernel = IN_ORDER[word]
        span = LANES * kernel.words * word
        warps = longest // span + -(-min(longest, span + word) // LANES)
        return Grid(kernel, -(-warps * LANES // kernel.threads), slabs, fragment)


def _in_tiles(
    kernel: Kernel, fragment: Fragment, slabs: range, longest: int, items: int, row: int
) -> Grid:
    first_row, end_row = fragment.start // row, -(-fragment.stop // row)
    rows = end_row - first_row if len(slabs) == 1 else -(-longest // row)
    columns = row // kernel.word_bytes
    tile_bits, thread_bits = _bits(kernel.threads * kernel.words), _bits(kernel.threads)
    # Square, unless the matrix is narrow or low.
    row_bits = max(min(tile_bits // 2, _bits(min(rows, items))), tile_bits - _bits(columns))
    row_bits = max(tile_bits - thread_bits, min(row_bits, thread_bits))
    across = -(-columns >> tile_bits - row_bits)
    fragment = fragment._replace(
        row_bytes=row,
        slab_rows=fragment.slab_size // row,
        first_row=first_row,
        end_row=end_row,
        row_bits=row_bits,
        across=across,
    )
    return Grid(kernel, across * -(-rows >> row_bits), slabs, fragment)


def _interleaved(layout: Layout) -> Repeat | None:
    """The repeat whose items lie closest together, of those whose items reach into each other."""
    found = []
    while isinstance(layout, Repeat):
        low, high, _, _ = layout.child.reach
        near = 0 < abs(layout.stride) <= min(TILED_STRIDE, (high - low) // 4)
        if near and layout.count >= TILED_ITEMS and not layout.reach.doubles_up:
            found.append(layout)
        layout = layout.child
    return min(found, key=lambda node: abs(node.stride), default=None)


def _bits(count: int) -> int:
    return (count - 1).bit_length()
