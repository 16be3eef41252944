"""A layout made ready for one device, and the launch of its kernel."""

from __future__ import annotations

import math
import struct
from array import array
from functools import cache
from typing import TYPE_CHECKING, Any

import cupy

from datatypes.layout import Layout, Repeat

from ...memory import Pointer
from .grids import Grid, Kernel, Slabs
from .source import Shape, source
from .steps import LONGEST_CHAIN, REPEAT, WIDEST_WORD, Step, Steps, needs_64_bits, repeat_step

if TYPE_CHECKING:
    from .gpu import Gpu

OUTER_REPEATS = LONGEST_CHAIN // 2


class Plan:
    def __init__(self, layout: Layout, gpu: Gpu) -> None:
        self._gpu, self._size = gpu, layout.size
        self._widest = math.gcd(layout.reach.grain, WIDEST_WORD)
        self._slabs = Slabs(layout)
        self._whole: dict[int, tuple[int, Grid, array[int]]] = {}  # by word
        layout = self._slabs.slab
        wide = needs_64_bits(layout)
        bits = 64 if wide else 32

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
        self._chain = array("Q", header + b"".join(step.encoded(bits) for step in chain))

    def grid(self, user: int, packed: int, start: int, stop: int) -> Grid:
        return self._slabs.grid(start, stop, math.gcd(self._widest, user, packed - start))

    def launch(
        self, user: int, packed: int, start: int, stop: int, packing: bool, stream: int
    ) -> None:
        """Move the packed bytes from `start` to `stop`, the first of which is at `packed`."""
        word = math.gcd(self._widest, user, packed - start)  # the widest that both sides allow
        whole = stop - start == self._size
        ready = self._whole.get(word) if whole else None
        if ready is None:
            grid = self._slabs.grid(start, stop, word)
            ready = (
                _function(self._shape, grid.kernel, self._gpu).ptr,
                grid,
                array("q", grid.window),
            )
            if whole:
                self._whole[word] = ready
        function, (kernel, blocks, slabs, _), window = ready

        # RawKernel's own call takes several times as long, to convert its arguments.
        ends = array("q", (user, packed - start, packing))
        parameters = array(
            "Q", (ends.buffer_info()[0], window.buffer_info()[0], self._chain.buffer_info()[0])
        )
        cupy.cuda.driver.launchKernel(
            function, blocks, slabs, 1, kernel.threads, 1, 1, 0, stream,
            parameters.buffer_info()[0], 0,
        )  # fmt: skip


def _uploaded(layout: Layout, gpu: Gpu, wide: bool) -> tuple[list[Step], int, Pointer | None]:
    steps = Steps(layout, wide, LONGEST_CHAIN - OUTER_REPEATS)
    needed = steps.tree or any(step.kind != REPEAT for step in steps.chain)
    return steps.chain, steps.tree, gpu.upload(steps.tables) if needed else None


@cache  # bounded, since shapes are few; and a captured graph needs its kernel to stay loaded
def _function(shape: Shape, kernel: Kernel, gpu: Gpu) -> Any:
    # CuPy keeps the compiled code on disk, and renames each file into place when it is whole.
    return cupy.RawKernel(source(shape, kernel), "move").kernel
