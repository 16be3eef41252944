"""A layout made ready for one device, and the jobs that move its fragments."""

from __future__ import annotations

from math import gcd
from typing import Any, NamedTuple

from datatypes.layout import Layout

from .chain import Chain
from .grids import Grid, Grids, slab_of
from .source import source
from .steps import WIDEST_WORD, needs_64_bits
from .target import Target

KEPT_FRAGMENTS = 64  # a program moves the same ones again and again


class Job(NamedTuple):
    """A fragment's kernel and grid, wherever its buffers are."""

    function: Any
    blocks: int
    slabs: int
    threads: int
    parameter: bytes  # `Job` in fragment.h, or `Pair` in paired.h
    user: int  # where the first slab begins, from the layout's first byte
    packed: int  # and from the fragment's
    chains: tuple[Chain, ...]  # of the layout; and in a paired job, of the packed side


class Jobs:
    """The kernels and grids of one layout. It goes with that, so holds no reference to it."""

    def __init__(self, layout: Layout, device: Target) -> None:
        self._device = device
        self.widest = gcd(layout.reach.grain, WIDEST_WORD)
        slab, stride = slab_of(layout)
        self._grids = Grids(slab, stride)
        self._jobs: dict[tuple[int, int, int], Job] = {}  # by start, stop and word
        wide = needs_64_bits(slab)
        self.chain, self._bits = Chain(slab, device, wide), 64 if wide else 32
        self._encoded, self.memory = self.chain.encoded(self.chain.shape), self.chain.memory

    def word(self, user: int, packed: int, start: int) -> int:
        """The widest access that is aligned on both sides."""
        return gcd(self.widest, user, packed - start)

    def grid(self, user: int, packed: int, start: int, stop: int) -> Grid:
        return self._grids.grid(start, stop, self.word(user, packed, start))

    def job(self, start: int, nbytes: int, word: int) -> Job:
        """The move of `nbytes` from the packed position `start`."""
        key = start, start + nbytes, word
        return self._jobs.get(key) or self._job(*key)

    def _job(self, start: int, stop: int, word: int) -> Job:
        kernel, blocks, slabs, fragment = self._grids.grid(start, stop, word)
        function = self._device.kernel(source, self.chain.shape, kernel)
        parameter = fragment.encoded(self._bits, kernel.tiled) + self._encoded
        origins = slabs.start * fragment.slab_stride, slabs.start * fragment.slab_size - start
        job = Job(function, blocks, len(slabs), kernel.threads, parameter, *origins, (self.chain,))
        if len(self._jobs) >= KEPT_FRAGMENTS:
            self._jobs.clear()
        self._jobs[start, stop, word] = job
        return job
