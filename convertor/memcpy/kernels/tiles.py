"""How a strided layout is cut into the equal tiles of in_tiles.h."""

import math
import struct
from collections.abc import Iterable
from typing import NamedTuple

from datatypes.value import cached

from .grids import Kernel
from .steps import LARGEST_POSITION, repeat_step

# These and the thresholds are from `views` and `permutations`, on an H200.
IN_TILES = {
    word: Kernel(word, *shape)
    for word, shape in {1: (16, 128), 2: (16, 256), 4: (8, 256), 8: (8, 128), 16: (4, 128)}.items()
}
# The most axes within a tile, and along which there are several tiles.
TILE_AXES, LOOPS = 7, 6
# A block moves up to this many tiles, so long as there are blocks enough to fill the device.
TILES_IN_A_BLOCK, ENOUGH_BLOCKS = {1: 16, 2: 16, 4: 16, 8: 2, 16: 2}, 528
# A smaller fragment is over before tiles have repaid their offsets.
LEAST_WORDS = 160 << 10
# Tiles pay if packed order leaves user memory before it has covered this many bytes.
COALESCED_BYTES = 128
# A fragment must fill one part in so many of the tiles that it touches.
MOST_WASTE = 4


class Axis(NamedTuple):
    items: int
    user: int  # its strides
    packed: int


USER, PACKED = 1, 2  # where an `Axis` has the stride of each side


class Loop(NamedTuple):
    """The tiles of a fragment along one axis."""

    axis: Axis
    length: int  # of each
    first: int
    tiles: int

    def encoded(self, within: int) -> bytes:
        """`Loop` in in_tiles.h, around so many tiles."""
        items, user, packed = self.axis
        step = repeat_step(self.length, within, 32).encoded(32, irregular=False)
        ends = self.first * self.length, items - self.length
        return struct.pack("2q16s2I", user, packed, step, *ends)


class Tiles(NamedTuple):
    """The tiles that a fragment touches."""

    blocks: int
    parameter: bytes  # `Job` in in_tiles.h


class Tiling:
    """The tiles of a layout in words of one size. It is given as counts and strides."""

    def __init__(self, repeats: list[tuple[int, int]], word: int) -> None:
        self.kernel, size = IN_TILES[word], word
        self.axes: list[Axis] = []
        for count, stride in reversed(repeats):  # so the innermost comes first
            if count > 1:
                self.axes.append(Axis(count, stride, size))
            size *= count
        self.in_memory = sorted(range(len(self.axes)), key=lambda i: abs(self.axes[i].user))

    def tiles(self, start: int, stop: int) -> Tiles | None:
        """None if the fragment is better moved in order."""
        word = self.kernel.word_bytes
        if (start | stop) % word or stop - start < LEAST_WORDS * word or not self.lengths:
            return None
        lengths, volume = self.lengths, math.prod(self.lengths)
        loops, (first, last) = [], (start, stop - 1)
        for axis, length in zip(reversed(self.axes), reversed(lengths), strict=True):
            (low, first), (high, last) = divmod(first, axis.packed), divmod(last, axis.packed)
            if low < high:
                first, last = 0, axis.packed - 1
            if length < axis.items:
                loops.append(Loop(axis, length, low // length, high // length - low // length + 1))
        # Tiles that are close in either memory are moved at about the same time.
        loops.sort(key=lambda loop: -loop.length * min(abs(loop.axis.user), loop.axis.packed))
        tiles = within = math.prod(loop.tiles for loop in loops)
        if len(loops) > LOOPS or tiles * volume * word > MOST_WASTE * (stop - start):
            return None
        if max(tiles, *(axis.items for axis in self.axes)) >= LARGEST_POSITION:
            return None

        encoded = b""
        for loop in loops:
            within //= loop.tiles
            encoded += loop.encoded(within)
        blocks = min(tiles, max(ENOUGH_BLOCKS, -(-tiles // TILES_IN_A_BLOCK[word])))
        span = word + sum(self._lasts(lengths, PACKED))
        head = start, stop, tiles, blocks, volume, span, self._padding(), len(loops)
        orders = self._order(self.in_memory, USER) + self._order(range(len(lengths)), PACKED)
        return Tiles(blocks, struct.pack("2q6I", *head) + orders + encoded.ljust(40 * LOOPS, b"\0"))

    def _pays(self) -> bool:
        """Whether the words that a warp moves in order would be far apart in user memory."""
        for in_order, nearest in enumerate(i for i in self.in_memory if self.axes[i].user):
            if abs(self.axes[nearest].user) >= COALESCED_BYTES:
                break
            if nearest != in_order:
                return True
        return False

    @cached
    def lengths(self) -> list[int]:
        """How much of each axis a tile has; or nothing, if tiles do not pay or need 64 bits."""
        if not self._pays():
            return []
        lengths, room = [1] * len(self.axes), self.kernel.threads * self.kernel.words
        orders = [list(range(len(lengths))), self.in_memory]
        while orders:
            # The side whose rows are shorter doubles them, as far as there is room.
            _, i, order = min((*self._row(order, lengths), order) for order in orders)
            items, tiles = self.axes[i].items, -(-self.axes[i].items // lengths[i])
            most = room // (math.prod(lengths) // lengths[i])
            length = -(-items // max(-(-tiles // 2), -(-items // most)))  # equal ones overlap least
            has_room = lengths[i] > 1 or len(lengths) - lengths.count(1) < TILE_AXES
            if length > lengths[i] and has_room:
                lengths[i] = length
            else:
                orders.remove(order)
        spans = (sum(map(abs, self._lasts(lengths, side))) for side in (USER, PACKED))
        return lengths if max(spans) < LARGEST_POSITION else []

    def _lasts(self, lengths: list[int], side: int) -> list[int]:
        """The offset of a tile's last item along each axis."""
        return [(n - 1) * axis[side] for n, axis in zip(lengths, self.axes, strict=True)]

    def _row(self, order: list[int], lengths: list[int]) -> tuple[int, int]:
        """How many words of a tile follow each other in an order, and the axis that ends them."""
        words = 1
        for i in order:
            words *= lengths[i]
            if lengths[i] < self.axes[i].items:
                break
        return words, i

    def _order(self, order: Iterable[int], side: int) -> bytes:
        """`Order` in in_tiles.h."""
        carries: list[bytes] = []
        within, ends = 1, [0, 0]
        for i in (i for i in order if self.lengths[i] > 1):
            steps = self.axes[i][side], math.prod(self.lengths[:i])
            jumps = [(step - end) % 2**32 for step, end in zip(steps, ends, strict=True)]
            if any(jumps) or not carries:
                carries.append(struct.pack("3I", -(-(2**32) // within) % 2**32, *jumps))
            within, ends = within * self.lengths[i], [self.lengths[i] * step for step in steps]
        first = -sum(last for last in self._lasts(self.lengths, side) if last < 0)
        return struct.pack(f"2I{12 * TILE_AXES}s", len(carries), first, b"".join(carries))

    def _padding(self) -> int:
        """The shift for a slot's padding, which puts neighbours in memory in different banks."""
        nearest = next((i for i in self.in_memory if self.lengths[i] > 1), 0)
        apart = math.prod(self.lengths[:nearest])
        banks = 128 // max(4, self.kernel.word_bytes)
        return 31 if apart % 2 else min(max(apart & -apart, banks), 256).bit_length() - 1
