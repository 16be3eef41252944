"""How a fragment of a layout is shared out among threads, to be moved in order."""

import struct
from typing import NamedTuple

from datatypes.folding import repeat
from datatypes.layout import Layout, Repeat, first_run

from .steps import needs_64_bits

LANES = 32
# A layout that needs 64 bits is cut into slabs of about this size. On colour-plane, 64-bit
# division takes four times the instructions.
SLAB_BYTES = 512 << 20
# Shorter runs, spread over more than this many times their size, are read past the cache. That
# gains a tenth on face-x, and would lose as much on colour-plane.
SPARSE_RUN, SPARSE_SPREAD = 128, 3


class Kernel(NamedTuple):
    word_bytes: int
    words: int  # that a thread has in flight
    threads: int


# Fewer words starve odd-crop, record-fields and triangle; more slow down short-ragged.
IN_ORDER = {w: Kernel(w, n, 128) for w, n in {1: 16, 2: 16, 4: 16, 8: 4, 16: 2}.items()}
# A fragment below this size cannot fill the device, and ends sooner with more threads (views).
SMALL_BYTES = 2 << 20
FOR_SMALL = {w: kernel._replace(words=max(1, kernel.words // 4)) for w, kernel in IN_ORDER.items()}


class Fragment(NamedTuple):
    """Mirrors `Fragment` in fragment.h."""

    slab_stride: int
    slab_size: int
    start: int
    stop: int
    sparse: bool

    def encoded(self, bits: int) -> bytes:
        return struct.pack(f"q4{'Q' if bits == 64 else 'I'}", *self)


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

        kernel = (FOR_SMALL if stop - start < SMALL_BYTES else IN_ORDER)[word]
        span = LANES * kernel.words * word
        warps = longest // span + -(-min(longest, span + word) // LANES)
        return Grid(kernel, -(-warps * LANES // kernel.threads), slabs, fragment)
