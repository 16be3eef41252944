"""A layout made ready for one device, and the launch of its kernel."""

from __future__ import annotations

import struct
from array import array
from functools import cache
from math import gcd
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy

from datatypes.layout import Layout, Repeat

from ...memory import Pointer
from .grids import Grid, Kernel, Slabs
from .source import Shape, source
from .steps import LONGEST_CHAIN, REPEAT, WIDEST_WORD, Step, Steps, needs_64_bits, repeat_step

if TYPE_CHECKING:
    from .gpu import Gpu

OUTER_REPEATS = LONGEST_CHAIN // 2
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
        self._slabs = Slabs(layout)
        self._jobs: dict[tuple[int, int, int], Job] = {}  # by start, stop and word
        layout = self._slabs.slab
        wide = needs_64_bits(layout)
        bits = self._bits = 64 if wide else 32

        # Outer repeats change with a message's count. The tables below them are uploaded once.
        chain: list[Step] = []
        while isinstance(layout, Repeat) and len(chain) < OUTER_REPEATS:
            chain.append(repeat_step(layout.stride, layout.child.size, bits))
            layout = layout.child
        inner, tree, self.tables = layout.compiled(_uploaded, gpu, wide)
        chain += inner

        self._shape = Shape.of(chain, wide, tree)
        header = struct.pack("QIi", self.tables.address if self.tables else 0, tree, len(chain))
        chain += [Step()] * (self._shape.chain - len(chain))
        self._chain = header + b"".join(step.encoded(bits, bool(self.tables)) for step in chain)

    def word(self, user: int, packed: int, start: int) -> int:
        """The widest access that is aligned on both sides."""
        return gcd(self._widest, user, packed - start)

    def grid(self, user: int, packed: int, start: int, stop: int) -> Grid:
        return self._slabs.grid(start, stop, self.word(user, packed, start))

    def launch(self, user: int, packed: int, start: int, nbytes: int, packing: bool) -> Launch:
        """The move of `nbytes` from the packed position `start`, which is at `packed`."""
        key = start, start + nbytes, self.word(user, packed, start)
        return Launch(self._jobs.get(key) or self._job(*key), user, packed, packing)

    def _job(self, start: int, stop: int, word: int) -> Job:
        kernel, blocks, slabs, window = self._slabs.grid(start, stop, word)
        function = _function(self._shape, kernel, self._gpu).ptr
        parameter = array("q", window.encoded(self._bits, kernel.tiled) + self._chain)
        origins = slabs.start * window.slab_stride, slabs.start * window.slab_size - start
        job = Job(function, blocks, len(slabs), kernel.threads, parameter, *origins)
        if len(self._jobs) >= KEPT_WINDOWS:
            self._jobs.clear()
        self._jobs[start, stop, word] = job
        return job


def _uploaded(layout: Layout, gpu: Gpu, wide: bool) -> tuple[list[Step], int, Pointer | None]:
    steps = Steps(layout, wide, LONGEST_CHAIN - OUTER_REPEATS)
    needed = steps.tree or any(step.kind != REPEAT for step in steps.chain)
    return steps.chain, steps.tree, gpu.upload(steps.tables) if needed else None


@cache  # bounded, since shapes are few; and a captured graph needs its kernel to stay loaded
def _function(shape: Shape, kernel: Kernel, gpu: Gpu) -> Any:
    # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
    return cupy.RawKernel(source(shape, kernel), "move").kernel
