"""A layout made ready for one device, and the jobs that move its fragments."""

from __future__ import annotations

from math import gcd
from typing import Any, NamedTuple

from datatypes.axes import axes_of
from datatypes.layout import Layout

from .chain import Chain
from .grids import Grids, slab_of
from .source import source, tiled_source
from .steps import WIDEST_WORD, needs_64_bits
from .target import Target
from .tiles import Tiles, Tiling

KEPT_FRAGMENTS = 64  # a program moves the same ones again and again


class Job(NamedTuple):
    """A fragment's kernel and grid, wherever its buffers are."""

    function: Any
    blocks: int
    slabs: int
    threads: int
    parameter: bytes  # `Job` in fragment.h or in_tiles.h, or `Pair` in paired.h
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
        self._axes = axes_of(layout)  # in bytes
        self._tilings: dict[int, Tiling] = {}  # by word
        self._jobs: dict[tuple[int, int, int], Job] = {}  # by start, stop and word
        wide = needs_64_bits(slab)
        self.chain, self._bits = Chain(slab, device, wide), 64 if wide else 32
        self._encoded, self.memory = self.chain.encoded(self.chain.shape), self.chain.memory

    def word(self, user: int, packed: int, start: int) -> int:
        """The widest access that is aligned on both sides."""
        return gcd(self.widest, user, packed - start)

    def tiles(self, start: int, stop: int, word: int) -> Tiles | None:
        """Those of a fragment, unless it moves in order."""
        if self._axes is None:
            return None
        if word not in self._tilings:
            *repeats, (run, _) = self._axes
            self._tilings[word] = Tiling([*repeats, (run // word, word)], word)
        return self._tilings[word].tiles(start, stop)

    def job(self, start: int, nbytes: int, word: int) -> Job:
        """The move of `nbytes` from the packed position `start`."""
        key = start, start + nbytes, word
        job = self._jobs.get(key)
        if job is None:
            if len(self._jobs) >= KEPT_FRAGMENTS:
                self._jobs.clear()
            job = self._jobs[key] = self._in_tiles(*key) or self._in_order(*key)
        return job

    def _in_tiles(self, start: int, stop: int, word: int) -> Job | None:
        if (tiles := self.tiles(start, stop, word)) is None:
            return None
        kernel = self._tilings[word].kernel
        function = self._device.kernel(tiled_source, kernel)
        return Job(
            function, tiles.blocks, 1, kernel.threads, tiles.parameter, 0, -start, (self.chain,)
        )

    def _in_order(self, start: int, stop: int, word: int) -> Job:
        kernel, blocks, slabs, fragment = self._grids.grid(start, stop, word)
        function = self._device.kernel(source, self.chain.shape, kernel)
        parameter = fragment.encoded(self._bits) + self._encoded
        origins = slabs.start * fragment.slab_stride, slabs.start * fragment.slab_size - start
        return Job(function, blocks, len(slabs), kernel.threads, parameter, *origins, (self.chain,))
