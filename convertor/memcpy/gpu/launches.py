"""The kernel launches that carry out a step's copies. Nothing here needs a device."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from datatypes.axes import is_disjoint
from datatypes.layout import EMPTY, Run

from ...memory.pointer import Pointer
from ..accelerator import BOUNCE_BYTES, Accelerator
from ..copies import Copy, Side
from ..kernels.cells import Cell, waves
from ..kernels.chain import Chain
from ..kernels.jobs import Jobs
from ..kernels.source import PAIRED, Shape, assembled, common_shape, defines, text
from ..kernels.steps import WIDEST_WORD, needs_64_bits
from .arithmetic import Computation

# From this size on, a copy is worth a launch of its own, with the widest words and tiles.
LARGE_BYTES = 4 << 20
# Room for so many origins. The second fills the 4 kB of parameters that every GPU takes.
FEW_ORIGINS, MOST_ORIGINS = 16, 480


class Launch(NamedTuple):
    """A kernel with two parameters. The first is a list of addresses, which each step fills in."""

    text: str
    function: Any
    blocks: int
    slabs: int
    threads: int
    addresses: list[Side]
    parameter: bytes
    memory: list[object]  # that it reads, besides the arrays and the slots


def copies_source(
    dialect: str, shape: Shape, word: int, origins: int, computation: Computation | None
) -> str:
    arithmetic = computation.source() if computation else ""
    body = defines(origins=origins) + arithmetic + text("copies.cuh", __package__)
    return assembled(dialect, shape, PAIRED[word], body)


def computation_of(copy: Copy) -> Computation | None:
    assert copy.arithmetic
    return Computation.of(copy.arithmetic, not copy.target.layout.compiled(is_disjoint))


def word_of(copy: Copy, alignment: int) -> int:
    """The widest access that is aligned throughout a copy, in every step."""
    word = gcd(WIDEST_WORD, copy.start, copy.stop)
    for side in copy.target, copy.source:
        word = gcd(word, side.first.address, side.slot_stride, side.layout.reach.grain)
        word = gcd(word, alignment) if side.base else word
    return word


def launches(copies: list[Copy], gpu: Accelerator, alignment: int) -> Iterator[Launch]:
    """One launch for all copies with the same arithmetic, where their order allows that."""
    for wave in waves(copies):
        groups: dict[tuple[Computation | None, bool], list[Cell]] = defaultdict(list)
        for cell in wave:
            copy = cell[0]
            if copy.arithmetic is None and copy.stop - copy.start >= LARGE_BYTES:
                yield from _large(copy, gpu, alignment)
                continue
            is_wide = any(side.layout.compiled(needs_64_bits) for side in _sides(cell))
            groups[computation_of(copy) if copy.arithmetic else None, is_wide].append(cell)
        for (computation, is_wide), cells in groups.items():
            for share in _within_origins(cells):
                yield _together(share, computation, is_wide, gpu, alignment)


def _sides(cell: Cell) -> list[Side]:
    return [cell[0].target, *(copy.source for copy in cell)]


def _within_origins(cells: list[Cell]) -> Iterator[list[Cell]]:
    """The cells, in as few lists as the room for their origins allows."""
    share: list[Cell] = []
    origins: set[tuple[int, int]] = set()
    for cell in cells:
        needed = {(side.base, side.slot_stride) for side in _sides(cell)}
        if len(origins) + len(needed - origins) > MOST_ORIGINS:
            yield share
            share, origins = [], set()
        share.append(cell)
        origins |= needed
    yield share


def _together(
    cells: list[Cell], computation: Computation | None, wide: bool, gpu: Accelerator, alignment: int
) -> Launch:
    """The launch of copies.cuh."""
    word = computation.size if computation else gcd(*(word_of(c[0], alignment) for c in cells))
    kernel = PAIRED[word]
    chains = [[gpu.compiled(side.layout, Chain, wide) for side in _sides(cell)] for cell in cells]
    shape = common_shape({chain.shape for each in chains for chain in each})
    origins: dict[tuple[int, int], int] = {}
    records = bytearray()
    places, counts, blocks = [], [], 0  # of each record; and the blocks of all
    for cell, its_chains in zip(cells, chains, strict=True):
        first, end = cell[0].start // word, cell[0].stop // word
        places.append(len(records) // 8)
        counts.append(-(-(end - first) // (kernel.threads * kernel.words)))
        records += struct.pack("2Q2I", first, end, blocks, len(cell))
        blocks += counts[-1]
        factors = [None, *(copy.arithmetic.factor if copy.arithmetic else None for copy in cell)]
        for side, factor, chain in zip(_sides(cell), factors, its_chains, strict=True):
            origin = origins.setdefault((side.base, side.slot_stride), len(origins))
            records += struct.pack("q8s2I", side.first.address, factor or b"", origin, bool(factor))
            records += chain.encoded(shape)
    skipped = -(-blocks // 2)
    by_block = np.repeat(np.array(places, np.uint32) + np.uint32(skipped), counts)
    table = gpu.upload(bytearray(by_block.tobytes().ljust(8 * skipped, b"\0")) + records)

    room = FEW_ORIGINS if len(origins) <= FEW_ORIGINS else MOST_ORIGINS
    shifts = [_constant(0)._replace(base=base, slot_stride=stride) for base, stride in origins]
    nbytes = sum(copy.stop - copy.start for cell in cells for copy in cell)
    return Launch(
        f"launch one kernel for {len(cells)} cell(s), {nbytes} bytes, in words of {word}",
        gpu.kernel(copies_source, shape, word, room, computation),
        blocks,
        1,
        kernel.threads,
        shifts + [_constant(0)] * (room - len(shifts)),
        struct.pack("q", table.address),
        [table, *(kept for each in chains for chain in each for kept in chain.memory)],
    )


def _large(copy: Copy, gpu: Accelerator, alignment: int) -> Iterator[Launch]:
    """A pack or an unpack has its layout's own kernel. So has each half of a transposition."""
    target, source, start, stop, _, _ = copy
    runs = [isinstance(side.layout, Run) for side in (target, source)]
    word = word_of(copy, alignment)
    if runs.count(True) == 1:
        yield _job(copy, gpu, word)
    elif any(gpu.compiled(s.layout, Jobs).tiles(start, stop, word) for s in (target, source)):
        bounce = gpu.scratch(min(stop - start, BOUNCE_BYTES))
        for at in range(start, stop, BOUNCE_BYTES):
            end = min(stop, at + BOUNCE_BYTES)
            packed = Side(Run(target.layout.size), bounce + -at)
            for half in Copy(packed, source, at, end), Copy(target, packed, at, end):
                launch = _job(half, gpu, word)
                yield launch._replace(memory=[*launch.memory, bounce])
    else:
        is_wide = needs_64_bits(target.layout) or needs_64_bits(source.layout)
        yield _together([[copy]], None, is_wide, gpu, alignment)


def _job(copy: Copy, gpu: Accelerator, word: int) -> Launch:
    packing = isinstance(copy.target.layout, Run)
    user, packed = (copy.source, copy.target) if packing else (copy.target, copy.source)
    jobs, nbytes = gpu.compiled(user.layout, Jobs), copy.stop - copy.start
    job = jobs.job(copy.start, nbytes, word)
    ends = [
        user.within(job.user, EMPTY),
        packed.within(copy.start + job.packed, EMPTY),
        _constant(packing),
    ]
    text = f"launch a kernel that {'packs' if packing else 'unpacks'} {nbytes} bytes"
    grid = job.blocks, job.slabs, job.threads
    return Launch(text, job.function, *grid, ends, job.parameter, jobs.memory)


def _constant(value: int) -> Side:
    return Side(EMPTY, Pointer(None, value))
