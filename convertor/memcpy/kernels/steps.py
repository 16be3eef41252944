"""A layout as the steps and tables that the kernel follows."""

import math
import struct
from typing import NamedTuple

import numpy as np

from datatypes.layout import (
    DeviceIndices,
    Indexed,
    Layout,
    Ragged,
    Repeat,
    Run,
    Sequence,
    Table,
    is_regular,
)

REPEAT, TABLE, SEARCH, INDEX, MEMBERS = range(5)

WIDEST_WORD = 16
# Of 32 bits. The margin is for the positions that threads compute beyond the end.
LARGEST_POSITION = 2**31 - 2**24
# Steps beyond these leave the kernel's parameters and join the tree.
LONGEST_CHAIN = 32
# An irregular node of at most this many words becomes a table of words: a look-up, not a search.
FLATTENED_WORDS = 1024


class Step(NamedTuple):
    """Mirrors `Step` in words.h."""

    size: int = 0
    magic: int = 0
    stride: int = 0
    shift: int = 0
    kind: int = REPEAT
    displacements: int = 0
    starts: int = 0
    guide: int = 0
    next: int = 0

    def encoded(self, bits: int, irregular: bool = True) -> bytes:
        """A kernel for repeats alone has only the first four fields."""
        if irregular:
            return struct.pack("2QqQ5I4x" if bits == 64 else "2Ii6I", *self)
        return struct.pack("2QqQ" if bits == 64 else "2IiI", *self[:4])

    @staticmethod
    def indices_at(bits: int) -> int:
        """Where `starts` and `guide` stand, which in an INDEX step hold the indices' address."""
        return 4 * bits // 8 + 8


class Steps:
    """The way down a layout.

    Every word takes the `chain` of steps from the root to the first sequence. The steps from
    there on form a `tree`, which is stored with the `tables`.
    """

    def __init__(self, layout: Layout, wide: bool, room: int = LONGEST_CHAIN) -> None:
        self._bits = 64 if wide else 32
        self._trees: dict[int, int] = {}
        self.tables = bytearray(8)  # so that no table begins at 0, which stands for none
        self.chain: list[Step] = []
        self.indices: list[DeviceIndices] = []  # tables that are on the device already

        layout = _flattened(layout)
        while not isinstance(layout, Run | Sequence) and len(self.chain) + 2 <= room:
            steps, layout = self._descend(layout)
            self.chain += steps
        self.tree = self._tree(layout)

    @property
    def has_tables(self) -> bool:
        return len(self.tables) > 8

    def _descend(self, node: Layout) -> tuple[list[Step], Layout]:
        """The steps from `node` to its one child, and that child."""
        match node:
            case Repeat(_, stride, child):
                steps = [repeat_step(stride, child.size, self._bits)]
            case Table(displacements, child):
                divided = repeat_step(0, child.size, self._bits)
                steps = [divided._replace(kind=TABLE, displacements=self._store(displacements))]
            case Indexed(indices, _, stride, child):
                self.indices.append(indices)
                high, low = divmod(indices.address, 2**32)
                divided = repeat_step(stride, child.size, self._bits)
                steps = [divided._replace(kind=INDEX, starts=low, guide=high)]
            case Ragged(_, _, stride, child):
                steps = [self._search(node)]
                if not node.contiguous_blocks:
                    steps.append(repeat_step(stride, child.size, self._bits))
        return steps, _flattened(child)

    def _search(self, node: Ragged | Sequence) -> Step:
        blocks = len(node.displacements)
        shift = (node.size // blocks).bit_length() - 1
        marks = np.arange(((node.size - 1) >> shift) + 1) << shift
        guide = np.append(np.searchsorted(node.starts, marks, side="right") - 1, blocks - 1)
        starts, guide_at = self._store(node.starts), self._store(guide)
        if isinstance(node, Ragged):
            kind, displacements = SEARCH, self._store(node.displacements)
        else:  # its members may be different arrays, far apart
            kind, displacements = MEMBERS, self._append(node.displacements.tobytes())
        return Step(
            shift=shift, kind=kind, displacements=displacements, starts=starts, guide=guide_at
        )

    def _tree(self, layout: Layout) -> int:
        """Store the steps of `layout`, once however often it recurs, and return where they are."""
        if isinstance(layout, Run):
            return 0
        if id(layout) not in self._trees:
            if isinstance(layout, Sequence):
                steps = [self._search(layout)]
                following = [self._tree(child) for child in layout.children]
            else:
                steps, child = self._descend(layout)
                following = [self._tree(child)]
            for step in reversed(steps):
                linked = step._replace(next=self._append(np.array(following, np.uint32).tobytes()))
                following = [self._append(linked.encoded(self._bits))]
            self._trees[id(layout)] = following[0]
        return self._trees[id(layout)]

    def _store(self, values: np.ndarray[tuple[int, ...], np.dtype[np.integer]]) -> int:
        return self._append(values.astype(f"i{self._bits // 8}", copy=False).tobytes())

    def _append(self, data: bytes) -> int:
        at = len(self.tables) // 8
        self.tables += data
        self.tables += bytes(-len(data) % 8)
        return at


def needs_64_bits(layout: Layout) -> bool:
    """Whether a position, a stride or a displacement does. Addresses always have 64."""
    limit = LARGEST_POSITION
    if isinstance(layout, Repeat | Indexed):
        indices = layout.length if isinstance(layout, Indexed) else 0
        return max(layout.size, abs(layout.stride), indices) >= limit or needs_64_bits(layout.child)
    if isinstance(layout, Sequence):
        return layout.size >= limit or any(c.compiled(needs_64_bits) for c in layout.children)
    return max(layout.size, layout.reach.high - layout.reach.low) >= limit


def repeat_step(stride: int, size: int, bits: int) -> Step:
    magic, shift = _reciprocal(size, bits)
    return Step(size, magic, stride, shift)


def _reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """(m, s) such that n // divisor == (2 * n * m) >> bits >> s, for all n < 2 ** (bits - 1)."""
    shift = (divisor - 1).bit_length()
    return -(-(1 << (bits - 1 + shift)) // divisor), shift


def _flattened(layout: Layout) -> Layout:
    # Kept with the layout, so that its identity lasts for `Steps._trees`.
    return (
        (layout.compiled(_word_table) or layout)
        if isinstance(layout, Ragged | Sequence)
        else layout
    )


def _word_table(layout: Layout) -> Table | None:
    word = math.gcd(layout.reach.grain, WIDEST_WORD)
    low, high, _, _ = layout.reach
    if layout.size > FLATTENED_WORDS * word or high - low >= 2**31 or not is_regular(layout):
        return None
    return Table(layout.locate(np.arange(0, layout.size, word)), Run(word))
