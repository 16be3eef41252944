"""The two copies of a mirror, and which of them is current, block by block."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from datatypes.arguments import integers
from datatypes.folding import BYTE, ragged
from datatypes.layout import Layout, Run

from ..memcpy import selection
from ..memcpy.selection import allowed_modules
from ..memory.array import Array
from ..memory.in_flight import Completion
from ..memory.pointer import Pointer
from ..memory.stream import Stream
from ..moves.move import Move
from ..moves.program import Program
from ..packing import copying
from .footprint import Footprint, Numbers, indexed
from .order import Order

# From so many runs on, one kernel with a table is quicker than a copy for each (few-elements).
MANY_RUNS = 24


class Counters(NamedTuple):
    """The bytes and the copies that a mirror has moved each way."""

    bytes_to_host: int
    copies_to_host: int
    bytes_to_device: int
    copies_to_device: int


class Blocks:
    """Block i is the array's bytes from `i * block_bytes` on, in C order.

    It is *stale* if the device has newer bytes than the host, and *dirty* if the host has.
    """

    def __init__(
        self, device: Array, host: Array, block_bytes: int | None, stream: Stream, order: Order
    ):
        self._device, self._host, self._stream, self._order = device, host, stream, order
        self._layout = device.bytes_layout()
        self.block_bytes = block_bytes or max(self._layout.size, 1)
        count = -(-self._layout.size // self.block_bytes)
        self._stale, self._dirty_since = np.ones(count, bool), np.zeros(count, np.int64)
        self._clock, self._counts = 0, [0] * len(Counters._fields)
        self._being_written = np.empty(0, np.int64)
        self._arriving: deque[tuple[range, Completion]] = deque()
        self._lock = threading.RLock()  # readers share a mirror, and so does a prefetch

    def __len__(self) -> int:
        return len(self._stale)

    def stale(self) -> Numbers:
        """The numbers of the stale blocks."""
        return np.flatnonzero(self._stale)

    def dirty(self) -> Numbers:
        """The numbers of the dirty blocks, the one that was written longest ago first."""
        numbers = np.flatnonzero(self._dirty_since != 0)
        return numbers[np.argsort(self._dirty_since[numbers], kind="stable")]

    def download(self, numbers: Any) -> None:
        """Start to copy those of these blocks that are stale to the host."""
        self._download(self._checked(numbers))

    def upload(self, numbers: Any) -> None:
        """Start to copy those of these blocks that are dirty to the device."""
        self._upload(self._checked(numbers))

    def _checked(self, numbers: Any) -> Numbers:
        checked = np.sort(integers("numbers", numbers))
        if len(checked) and not 0 <= checked[0] <= checked[-1] < len(self):
            raise IndexError(f"blocks are numbered from 0 to {len(self) - 1}, got {checked}")
        repeated = checked[1:] == checked[:-1]
        return np.unique(checked) if repeated.any() else checked

    def _download(self, numbers: Numbers) -> None:
        with self._lock:
            if len(due := self._unclaimed(numbers[self._stale[numbers]])):
                completion = self._move_blocks(due, to_host=True)
                self._arriving.append((range(due[0], due[-1] + 1), completion))
                self._stale[due] = False

    def _upload(self, numbers: Numbers) -> None:
        # Nobody waits for it before writing the block again, since that makes it dirty again.
        with self._lock:
            if len(due := self._unclaimed(numbers[self._dirty_since[numbers] != 0])):
                self._move_blocks(due, to_host=False)
                self._dirty_since[due] = 0

    def _unclaimed(self, numbers: Numbers) -> Numbers:
        """Without those that a section is writing."""
        claimed = self._being_written
        return numbers[~np.isin(numbers, claimed)] if len(numbers) and len(claimed) else numbers

    def _enter(self, on_host: bool, mode: str, where: Footprint) -> None:
        """Start the moves that a section needs. The host's are complete on return."""
        with self._lock:
            if on_host and mode != "w":
                self._download(where.touched)
            elif not on_host:  # the rest of a block that is written in part must not be lost
                self._upload(_partly(where) if mode == "w" else where.touched)
            while self._arriving and self._arriving[0][1].test():
                self._arriving.popleft()
            if mode != "r":
                self._being_written = where.touched
            arriving = tuple(self._arriving) if on_host and len(where.touched) else ()
        for run, completion in arriving:
            if run.start <= where.touched[-1] and where.touched[0] < run.stop:
                completion.wait()

    def _written_on_host(self, where: Footprint, index: tuple[Any, ...], whole: bool) -> None:
        """Unless the section wrote the `whole` of its view, stale blocks stay the device's."""
        with self._lock:
            self._being_written = where.touched[:0]
            if whole:
                self._stale[where.covered] = False
            stale = self._stale[where.touched]
            self._clock += 1
            self._dirty_since[where.touched[~stale]] = self._clock
            if whole and stale.any():
                self._write_through(where.touched[stale], where, index)

    def _written_on_device(self, where: Footprint, whole: bool) -> None:
        """Likewise, dirty blocks stay the host's."""
        with self._lock:
            self._being_written = where.touched[:0]
            if whole:
                self._dirty_since[where.covered] = 0
            self._stale[where.touched] = self._dirty_since[where.touched] == 0

    def _write_through(self, stale: Numbers, where: Footprint, index: tuple[Any, ...]) -> None:
        """The host has only a part of these blocks, so that part goes to the device at once."""
        if where.span:
            for start in (stale * self.block_bytes).tolist():
                stop = min(start + self.block_bytes, where.span[1])
                self._move(max(start, where.span[0]), stop, to_host=False).wait()
        else:
            target, source = indexed(self._device, index), indexed(self._host, index)
            layouts = target.bytes_layout(), source.bytes_layout()
            self._copy(*layouts, target.pointer, source.pointer).wait()

    def _move_blocks(self, numbers: Numbers, *, to_host: bool) -> Completion:
        """They ascend. The moves are on one stream, so the last completes last."""
        size, width = self._layout.size, self.block_bytes
        if numbers[-1] - numbers[0] < len(numbers):
            return self._move(
                int(numbers[0]) * width, min(int(numbers[-1] + 1) * width, size), to_host
            )
        breaks = np.diff(numbers) > 1
        starts = numbers[np.append(True, breaks)] * width
        stops = np.minimum((numbers[np.append(breaks, True)] + 1) * width, size)
        device = self._device.pointer.device
        if len(starts) < MANY_RUNS or not (
            isinstance(self._layout, Run) and device and device.flat
        ):
            spans = zip(starts.tolist(), stops.tolist(), strict=True)
            return [self._move(start, stop, to_host) for start, stop in spans][-1]
        offset, layout = ragged(starts, stops - starts, 1, BYTE)
        ends = self._device.pointer + offset, self._host.pointer + offset
        return self._copy(layout, layout, *ends[:: -1 if to_host else 1])

    def _move(self, start: int, stop: int, to_host: bool) -> Completion:
        first, host, stream = self._device.pointer, self._host.pointer + start, self._stream.handle
        move = Move(self._layout, first, host, start, stop - start, to_host, stream)
        self._order.before_move()
        completion = selection.start(move, allowed_modules(None))
        self._count(move.nbytes, to_host=to_host)
        return completion

    def _copy(self, layout: Layout, source: Layout, first: Pointer, theirs: Pointer) -> Completion:
        self._order.before_move()
        move = Move(layout, first, theirs, 0, layout.size, False, self._stream.handle)
        completion = copying.start(move, Program(source), allowed_modules(None))
        self._count(move.nbytes, to_host=first.device is None)
        return completion

    def _count(self, nbytes: int, *, to_host: bool) -> None:
        way = 0 if to_host else 2
        self._counts[way] += nbytes
        self._counts[way + 1] += 1


def _partly(where: Footprint) -> Numbers:
    return np.setdiff1d(where.touched, where.covered, assume_unique=True)
