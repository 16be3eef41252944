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
from ..module import Move
from .source import THREADS, WORDS, Shape, source
from .steps import LONGEST_CHAIN, REPEAT, WIDEST_WORD, Step, Steps, needs_64_bits, repeat_step

if TYPE_CHECKING:
    from .gpu import Gpu

STEP_BYTES = len(Step(REPEAT).encoded())
OUTER_REPEATS = LONGEST_CHAIN // 2


class Plan:
    def __init__(self, layout: Layout, gpu: Gpu) -> None:
        self._gpu = gpu
        self._widest = math.gcd(layout.reach.grain, WIDEST_WORD)
        wide = needs_64_bits(layout)

        # Outer repeats change with a message's count. The tables below them are uploaded once.
        chain: list[Step] = []
        while isinstance(layout, Repeat) and len(chain) < OUTER_REPEATS:
            chain.append(repeat_step(layout.stride, layout.child.size, 64 if wide else 32))
            layout = layout.child
        inner, tree, self.tables = layout.compiled(_uploaded, gpu, wide)
        chain += inner

        self._shape = Shape.of(chain, wide, tree)
        header = struct.pack("3Q", self.tables.address if self.tables else 0, tree, len(chain))
        steps = b"".join(step.encoded() for step in chain)
        self._chain = array("Q", header + steps.ljust(self._shape.chain * STEP_BYTES, b"\0"))

    def word(self, move: Move) -> int:
        """The widest access that is aligned on both sides."""
        return math.gcd(self._widest, move.user.address, move.packed.address - move.start)

    def launch(self, move: Move, stream: int) -> None:
        word, start, stop = self.word(move), move.start, move.start + move.nbytes
        blocks = -(-(move.nbytes + start % word) // (THREADS * WORDS[word] * word))
        packed = (move.packed.address - start) % 2**64
        window = array("Q", (move.user.address, packed, start, stop, move.packing))
        parameters = array("Q", (window.buffer_info()[0], self._chain.buffer_info()[0]))
        function = _function(self._shape, word, self._gpu).ptr
        # RawKernel's own call takes several times as long, to convert its arguments.
        cupy.cuda.driver.launchKernel(
            function, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters.buffer_info()[0], 0
        )


def _uploaded(layout: Layout, gpu: Gpu, wide: bool) -> tuple[list[Step], int, Pointer | None]:
    steps = Steps(layout, wide, LONGEST_CHAIN - OUTER_REPEATS)
    needed = steps.tree or any(step.kind != REPEAT for step in steps.chain)
    return steps.chain, steps.tree, gpu.upload(steps.tables) if needed else None


@cache  # bounded, since shapes are few; and a captured graph needs its kernel to stay loaded
def _function(shape: Shape, word: int, gpu: Gpu) -> Any:
    return cupy.RawKernel(source(shape, word), "move").kernel
