"""Launches whose packed side has a layout too: several moves at once, and accumulating."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from math import gcd
from operator import is_
from typing import TYPE_CHECKING, Any

import cupy

from datatypes.layout import Layout, Run, is_regular, joined

from ...memory import Pointer
from ..module import Move, Strand
from .chain import Chain
from .plan import Job, Launch
from .source import ELEMENTS, PAIRED, any_shape, paired_source
from .steps import WIDEST_WORD, needs_64_bits

if TYPE_CHECKING:
    from .gpu import Gpu

Ready = tuple[Launch, list[object]]  # with the memory that must outlast it


class _Same(tuple[Layout, ...]):
    """Layouts that compare by identity, which is far quicker than by value."""

    def __hash__(self) -> int:
        return id(self[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and len(self) == len(other) and all(map(is_, self, other))


def together(moves: Sequence[Move], gpu: Gpu, recurring: bool) -> Ready:
    """Whole messages that all go one way. If they are `recurring`, their tables may be kept."""
    layouts = _Same([move.layout for move in moves])
    users = tuple([move.user.address for move in moves])
    packs = tuple([move.packed.address for move in moves])
    keep = recurring or all(map(is_regular, layouts))
    job, memory = (_copying if keep else _copying.__wrapped__)(layouts, users, packs, gpu)
    return Launch(job, users[0], packs[0], moves[0].packing), memory


@lru_cache(maxsize=64)  # a program starts the same requests on every step
def _copying(
    layouts: _Same, users: tuple[int, ...], packs: tuple[int, ...], gpu: Gpu
) -> tuple[Job, list[object]]:
    user = joined((at - users[0], each) for at, each in zip(users, layouts, strict=True))
    packed = joined(
        (at - packs[0], Run(each.size)) for at, each in zip(packs, layouts, strict=True)
    )
    word = gcd(WIDEST_WORD, users[0], packs[0], user.reach.grain, packed.reach.grain)
    return _job(user, packed, user.size // word, word, None, gpu)


def combining(strand: Strand, packed: Pointer, operation: str, gpu: Gpu) -> Ready | None:
    """None if no atomic instruction can: for long doubles, complex products, unaligned elements."""
    dtype, count, (offset, where) = strand.dtype, strand.count, strand.where
    name, size = dtype.name, dtype.itemsize
    if dtype.kind == "c" and operation == "sum":
        name, size, count = f"float{4 * size}", size // 2, 2 * count
    if name not in ELEMENTS or gcd(strand.first.address, strand.layout.reach.grain) % size:
        return None
    job, memory = _job(strand.layout, where, count, size, (operation, name), gpu)
    return Launch(job, strand.first.address, packed.address + offset, False), memory


def _job(
    user: Layout, packed: Layout, words: int, word: int, combine: tuple[str, str] | None, gpu: Gpu
) -> tuple[Job, list[object]]:
    wide = needs_64_bits(user) or needs_64_bits(packed)
    chains = [side.compiled(Chain, gpu, wide) for side in (user, packed)]
    parameter = struct.pack("Q", words) + b"".join(c.encoded(any_shape(wide)) for c in chains)
    kernel = PAIRED[word]
    blocks = -(-words // (kernel.threads * kernel.words))
    function = _function(word, wide, combine, gpu).ptr
    job = Job(function, blocks, 1, kernel.threads, array("q", parameter), 0, 0)
    return job, chains[0].memory + chains[1].memory


@cache  # bounded, since there are few operations and types
def _function(word: int, wide: bool, combine: tuple[str, str] | None, gpu: Gpu) -> Any:
    return cupy.RawKernel(paired_source(word, wide, combine), "move").kernel
