"""A layout made ready for one device, and the launch of its kernel."""

from __future__ import annotations

from array import array
from functools import cache
from math import gcd
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy

from datatypes.layout import Layout

from .chain import Chain
from .grids import Grid, Grids, Kernel, slab_of
from .source import Shape, source
from .steps import WIDEST_WORD, needs_64_bits

if TYPE_CHECKING:
    from .gpu import Gpu

KEPT_WINDOWS = 64  # a program moves the same ones again and again

launch_kernel = cupy.cuda.driver.launchKernel


class Job(NamedTuple):
    """A window's kernel and grid, wherever its buffers are."""

    function: int
    blocks: int
    slabs: int
    threads: int
    parameter: array[int]  # `Job` in locate.cuh
    user: int  # where the first slab begins, from the layout's first byte
    packed: int  # and from the window's


class Launch:
    """A kernel with its arguments. RawKernel takes several times as long, to convert them."""

    __slots__ = ("_address", "_job", "_parameters")

    def __init__(self, job: Job, user: int, packed: int, packing: bool) -> None:
        ends = user + job.user, packed + job.packed
        # The addresses of the kernel's two parameters, and then the first of them, `Ends`.
        parameters = array("q", (0, job.parameter.buffer_info()[0], *ends, packing))
        self._job, self._parameters, self._address = job, parameters, parameters.buffer_info()[0]
        parameters[0] = self._address + 16

    def on(self, stream: int) -> None:
        function, blocks, slabs, threads, _, _, _ = self._job
        launch_kernel(function, blocks, slabs, 1, threads, 1, 1, 0, stream, self._address, 0)


class Plan:
    def __init__(self, layout: Layout, gpu: Gpu) -> None:
        self._gpu = gpu
        self._widest = gcd(layout.reach.grain, WIDEST_WORD)
        slab, stride = slab_of(layout)
        self._grids = Grids(slab, stride)
        self._jobs: dict[tuple[int, int, int], Job] = {}  # by start, stop and word
        wide = needs_64_bits(slab)
        chain, self._bits = Chain(slab, gpu, wide), 64 if wide else 32
        self._shape, self._chain, self.memory = (
            chain.shape,
            chain.encoded(chain.shape),
            chain.memory,
        )

    def word(self, user: int, packed: int, start: int) -> int:
        """The widest access that is aligned on both sides."""
        return gcd(self._widest, user, packed - start)

    def grid(self, user: int, packed: int, start: int, stop: int) -> Grid:
        return self._grids.grid(start, stop, self.word(user, packed, start))

    def launch(self, user: int, packed: int, start: int, nbytes: int, packing: bool) -> Launch:
        """The move of `nbytes` from the packed position `start`, which is at `packed`."""
        key = start, start + nbytes, self.word(user, packed, start)
        return Launch(self._jobs.get(key) or self._job(*key), user, packed, packing)

    def _job(self, start: int, stop: int, word: int) -> Job:
        kernel, blocks, slabs, window = self._grids.grid(start, stop, word)
        function = _function(self._shape, kernel, self._gpu).ptr
        parameter = array("q", window.encoded(self._bits, kernel.tiled) + self._chain)
        origins = slabs.start * window.slab_stride, slabs.start * window.slab_size - start
        job = Job(function, blocks, len(slabs), kernel.threads, parameter, *origins)
        if len(self._jobs) >= KEPT_WINDOWS:
            self._jobs.clear()
        self._jobs[start, stop, word] = job
        return job


@cache  # bounded, since shapes are few; and a captured graph needs its kernel to stay loaded
def _function(shape: Shape, kernel: Kernel, gpu: Gpu) -> Any:
    # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
    return cupy.RawKernel(source(shape, kernel), "move").kernel
