"""Jobs whose packed side has a layout too: several moves at once, and elements that change."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from math import gcd
from operator import is_
from typing import TYPE_CHECKING, Any

from datatypes.layout import Layout, Run, is_regular, joined

from ...memory import Pointer
from ..module import Move
from .chain import Chain
from .plan import Job
from .source import PAIRED, Element, Shape, paired_shape, paired_source
from .steps import WIDEST_WORD, needs_64_bits

if TYPE_CHECKING:
    from ..accelerator import Accelerator


class _Same(tuple[Layout, ...]):
    """Layouts that compare by identity, which is far quicker than by value."""

    def __hash__(self) -> int:
        return id(self[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and len(self) == len(other) and all(map(is_, self, other))


def together(moves: Sequence[Move], device: Accelerator, recurring: bool) -> Job:
    """Whole messages that all go one way, from the first one's addresses.

    If they are `recurring`, their tables may be kept.
    """
    layouts = _Same([move.layout for move in moves])
    users = tuple([move.user.address for move in moves])
    packs = tuple([move.packed.address for move in moves])
    keep = recurring or all(map(is_regular, layouts))
    return (_copying if keep else _copying.__wrapped__)(layouts, users, packs, device)


@lru_cache(maxsize=64)  # a program starts the same requests on every step
def _copying(
    layouts: _Same, users: tuple[int, ...], packs: tuple[int, ...], device: Accelerator
) -> Job:
    user = joined((at - users[0], each) for at, each in zip(users, layouts, strict=True))
    packed = joined(
        (at - packs[0], Run(each.size)) for at, each in zip(packs, layouts, strict=True)
    )
    word = gcd(WIDEST_WORD, users[0], packs[0], user.reach.grain, packed.reach.grain)
    return job(user, packed, range(user.size // word), Element(word, word), device)


def copying(target: Layout, source: Layout, word: int, device: Accelerator) -> Job:
    """All of `source` into the beginning of `target`. A source keeps its last job."""
    key, last = (_Same([target]), word), source.compiled(_last_job, device)
    if (found := last.get(key)) is None:
        found = job(target, source, range(source.size // word), Element(word, word), device)
        last.clear()
        last[key] = found
    return found


def _last_job(*_: object) -> dict[object, Job]:
    return {}


def job(
    user: Layout,
    packed: Layout,
    words: range,
    element: Element,
    device: Accelerator,
    flag: Pointer | None = None,
    limit: int = 0,
) -> Job:
    wide = needs_64_bits(user) or needs_64_bits(packed)
    chains = tuple(side.compiled(Chain, device, wide) for side in (user, packed))
    shape = paired_shape(chains[0].shape, chains[1].shape)
    parameter = struct.pack("4Q", words.start, words.stop, limit, flag.address if flag else 0)
    parameter += b"".join(chain.encoded(shape) for chain in chains)
    kernel = PAIRED[element.user_bytes]
    blocks = -(-len(words) // (kernel.threads * kernel.words))
    function = _function(shape, element, device)
    return Job(function, blocks, 1, kernel.threads, array("q", parameter), 0, 0, chains)


@cache  # bounded, since there are few kinds of element
def _function(shape: Shape, element: Element, device: Accelerator) -> Any:
    return device.compile(paired_source(device.dialect, shape, element))
