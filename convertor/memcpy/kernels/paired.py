"""Jobs whose packed side has a layout too: a `copy`, and elements that change."""

from __future__ import annotations

import struct
import weakref

from datatypes.layout import Layout

from ...memory.pointer import Pointer
from .chain import Chain
from .jobs import Job
from .source import PAIRED, Element, paired_shape, paired_source
from .steps import needs_64_bits
from .target import Identity, Target


def copying(target: Layout, source: Layout, word: int, device: Target) -> Job:
    """All of `source` into the beginning of `target`. A source keeps its last job."""
    key, last = (weakref.ref(target.compiled(Identity)), word), device.compiled(source, _last_job)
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
    device: Target,
    flag: Pointer | None = None,
    limit: int = 0,
) -> Job:
    wide = needs_64_bits(user) or needs_64_bits(packed)
    chains = tuple(device.compiled(side, Chain, wide) for side in (user, packed))
    shape = paired_shape(chains[0].shape, chains[1].shape)
    parameter = struct.pack("4Q", words.start, words.stop, limit, flag.address if flag else 0)
    parameter += b"".join(chain.encoded(shape) for chain in chains)
    kernel = PAIRED[element.user_bytes]
    blocks = -(-len(words) // (kernel.threads * kernel.words))
    function = device.kernel(paired_source, shape, element)
    return Job(function, blocks, 1, kernel.threads, parameter, 0, 0, chains)
