"""Carries out the copies that a running kernel asks for.

A first launch or an allocation could wait for that very kernel, so all is made ready beforehand.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from datatypes.axes import may_meet
from datatypes.layout import Layout, Run

from ..memcpy.accelerator import Accelerator
from ..memcpy.built_in import BUILT_IN
from ..memcpy.selection import select
from ..memory.pointer import Pointer
from ..memory.stream import Stream
from ..messages.region import Region, check_writable
from ..moves.move import Move
from ..moves.program import Program

REQUEST = np.dtype((np.uint64, 5))  # `Request` in convertor_ring.cuh
WHOLE = 2**64 - 1

# Too little for a move to stop in device memory on its way, which would allocate.
BOUNCE_BYTES = 2 << 20
WORDS = 1, 2, 4, 8, 16


class _Fragment(NamedTuple):
    first: Pointer
    layout: Layout
    start: int


class Copies:
    def __init__(self, gpu: Accelerator, stream: Stream) -> None:
        self._gpu, self._stream = gpu, stream
        self._bounce = gpu.pinned(BOUNCE_BYTES + max(WORDS))
        self._regions: list[Region] = []
        bounce = gpu.scratch(2)
        self._run(Move(Run(1), bounce, bounce + 1, 0, 1, True))

    def register(self, region: Region) -> int:
        if region._first.device not in (None, self._gpu):
            raise ValueError(f"{region!r} is neither in host memory nor on the ring's {self._gpu}")
        if region._first.device and region.size:  # load each kernel that a fragment may need
            self._gpu.synchronize(region._first, None)
            first, layout, _ = self._fragment(region, 0)
            for word in WORDS:
                for nbytes in 1, min(region.size, BOUNCE_BYTES):
                    self._run(Move(layout, first, self._bounce + word, 0, nbytes, True))
        self._regions.append(region)
        return len(self._regions) - 1

    def serve(self, dst: int, dst_offset: int, src: int, src_offset: int, nbytes: int) -> None:
        target, source = self._region(dst), self._region(src)
        if nbytes == WHOLE:
            nbytes = source.size
            if target.size != nbytes:
                raise ValueError(
                    f"a kernel asked to copy {source!r} to {target!r}, of another size"
                )
        check_writable(target)
        for region, offset in (target, dst_offset), (source, src_offset):
            if offset + nbytes > region.size:
                raise IndexError(
                    f"a kernel asked for bytes {offset} to {offset + nbytes} of {region!r}"
                )
        into, out_of = self._fragment(target, dst_offset), self._fragment(source, src_offset)
        if nbytes and _overlap(into, out_of, nbytes):
            raise ValueError(f"a kernel asked to copy {source!r} to {target!r}, which may overlap")
        if nbytes:
            self._copy(into, out_of, nbytes)

    def _copy(self, into: _Fragment, out_of: _Fragment, nbytes: int) -> None:
        if type(into.layout) is type(out_of.layout) is Run:
            ends = out_of.first + out_of.start, into.first + into.start
            move = Move.contiguous(*ends, nbytes, None)
            if move.on_host or self._gpu.reaches(move):
                return self._run(move)
        move = Move(into.layout, into.first, out_of.first, into.start, nbytes, False)
        source = Program(out_of.layout)
        for done in range(0, nbytes, BOUNCE_BYTES):
            for stage in move.stages(source, done, BOUNCE_BYTES, self._bounce, out_of.start):
                self._run(stage)

    def _region(self, number: int) -> Region:
        if number >= len(self._regions):
            raise IndexError(
                f"a kernel asked for region {np.uint64(number).astype(np.int64)}, but "
                f"{len(self._regions)} are registered"
            )
        return self._regions[number]

    def _fragment(self, region: Region, start: int) -> _Fragment:
        first = region._first
        return _Fragment(self._stream.own(first) if first.device else first, region._layout, start)

    def _run(self, move: Move) -> None:
        move.stream = self._stream.handle
        select(move, BUILT_IN).start(move).wait()  # an outside module may synchronise the device


def _overlap(one: _Fragment, other: _Fragment, nbytes: int) -> bool:
    if one.first.device is not other.first.device:
        return False
    distance = other.first.address - one.first.address
    if type(one.layout) is type(other.layout) is Run or (
        not distance and one.layout == other.layout
    ):
        return abs(distance + other.start - one.start) < nbytes
    return may_meet(one.layout, other.layout, distance)
