"""A layout's steps, with their tables on one device."""

from __future__ import annotations

import struct

from datatypes.layout import DeviceIndices, Layout, Repeat

from ...memory.pointer import Pointer
from .source import Shape
from .steps import LONGEST_CHAIN, Step, Steps, repeat_step
from .target import Target

HEADER = "QIi"
OUTER_REPEATS = LONGEST_CHAIN // 2


class Chain:
    def __init__(self, layout: Layout, device: Target, wide: bool) -> None:
        self._bits = 64 if wide else 32
        # Outer repeats change with a message's count. The tables below them are uploaded once.
        self._steps: list[Step] = []
        while isinstance(layout, Repeat) and len(self._steps) < OUTER_REPEATS:
            self._steps.append(repeat_step(layout.stride, layout.child.size, self._bits))
            layout = layout.child
        inner, self._tree, self.tables, self.indices = device.compiled(layout, _uploaded, wide)
        self._steps += inner
        self._encoded: dict[Shape, bytes] = {}
        self.shape = Shape.of(self._steps, wide, self._tree)
        # What a kernel reads, so it must outlast the kernel.
        self.memory: list[object] = [*self.indices, *filter(None, [self.tables])]

    def encoded(self, shape: Shape) -> bytes:
        """`Chain` in locate.h, for a kernel of this `shape`."""
        return self._encoded.get(shape) or self._encoded.setdefault(shape, self._encode(shape))

    @property
    def indices_at(self) -> int:
        """Where `encoded` has the address of the first step's indices."""
        return struct.calcsize(HEADER) + Step.indices_at(self._bits)

    def _encode(self, shape: Shape) -> bytes:
        header = struct.pack(
            HEADER, self.tables.address if self.tables else 0, self._tree, len(self._steps)
        )
        steps = self._steps + [Step()] * (shape.chain - len(self._steps))
        return header + b"".join(step.encoded(self._bits, shape.irregular) for step in steps)


def _uploaded(
    layout: Layout, device: Target, wide: bool
) -> tuple[list[Step], int, Pointer | None, list[DeviceIndices]]:
    steps = Steps(layout, wide, LONGEST_CHAIN - OUTER_REPEATS)
    tables = device.upload(steps.tables) if steps.has_tables else None
    return steps.chain, steps.tree, tables, steps.indices
