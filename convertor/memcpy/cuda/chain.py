"""A layout's steps, with their tables on one device."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from datatypes.layout import Layout, Repeat

from .source import Shape
from .steps import LONGEST_CHAIN, Step, Steps, repeat_step

if TYPE_CHECKING:
    from .gpu import Gpu

OUTER_REPEATS = LONGEST_CHAIN // 2


class Chain:
    def __init__(self, layout: Layout, gpu: Gpu, wide: bool) -> None:
        self._bits = 64 if wide else 32
        # Outer repeats change with a message's count. The tables below them are uploaded once.
        self._steps: list[Step] = []
        while isinstance(layout, Repeat) and len(self._steps) < OUTER_REPEATS:
            self._steps.append(repeat_step(layout.stride, layout.child.size, self._bits))
            layout = layout.child
        inner, self._tree, self._tables, memory = layout.compiled(_uploaded, gpu, wide)
        self._steps += inner
        self.shape = Shape.of(self._steps, wide, self._tree)
        self.memory = memory  # that a kernel reads, so it must outlast the kernel

    def encoded(self, shape: Shape) -> bytes:
        """`Chain` in locate.cuh, for a kernel of this `shape`."""
        header = struct.pack("QIi", self._tables, self._tree, len(self._steps))
        steps = self._steps + [Step()] * (shape.chain - len(self._steps))
        return header + b"".join(step.encoded(self._bits, shape.irregular) for step in steps)


def _uploaded(layout: Layout, gpu: Gpu, wide: bool) -> tuple[list[Step], int, int, list[object]]:
    steps = Steps(layout, wide, LONGEST_CHAIN - OUTER_REPEATS)
    if not steps.has_tables:
        return steps.chain, 0, 0, list(steps.indices)
    tables = gpu.upload(steps.tables)
    return steps.chain, steps.tree, tables.address, [tables, *steps.indices]
