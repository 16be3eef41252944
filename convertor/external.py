"""A message in external32, MPI's portable representation, window by window."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from datatypes import Datatype
from datatypes.coercion import as_datatype
from datatypes.folding import Placed
from datatypes.layout import Run
from datatypes.signature import census, cut_at, members
from datatypes.value import cached

from . import moving
from .memcpy.codecs import Codec, codec_of
from .memcpy.converting import Numbers
from .memcpy.host import Host, engine
from .memcpy.module import DONE, Completion, Module, Move
from .memcpy.selection import move_now, select
from .region import Region, check_numbers, strand_of

# How much is converted at a time: what stays in the host's cache, and what keeps a device busy.
HOST_BYTES, DEVICE_BYTES = 256 << 10, 64 << 20

Pattern = list[tuple[Codec, int]]  # what repeats throughout a message: so many numbers of each


class External:
    """It takes moves of the message whose windows count in external bytes."""

    def __init__(self, region: Region) -> None:
        self._parts = [_Part(part) for part in region._parts or [region] if part.size]
        self._starts = [0, *accumulate(part.size for part in self._parts)]
        self.size = self._starts[-1]
        self.shortcut = self._parts[0].shortcut if len(self._parts) == 1 else None

    def start(self, move: Move, allowed: Sequence[Module] | None) -> Completion:
        if move.nbytes == 0:
            return DONE
        module = select(move, allowed)
        move.fix_stream()
        return self._start(move, module if move.on_host else None, moving.aliased(move))

    def _start(self, move: Move, module: Module | None, aliased: bool) -> Completion:
        if aliased:  # read all before writing any
            return moving.through_scratch(move, lambda apart: self._start(apart, module, False))
        start, stop, completion = move.start, move.start + move.nbytes, DONE
        while start < stop:
            number = bisect_right(self._starts, start) - 1
            begin, end = self._starts[number], min(stop, self._starts[number + 1])
            window = _within(move, start, end)
            window.start -= begin
            completion, start = _after(completion, self._parts[number].start(window, module)), end
        return completion


class _Cut(NamedTuple):
    """A position in the external bytes."""

    before: Counter[Codec]  # the numbers that end at or before it
    rest: int  # how far it lies within the next number
    codec: Codec | None  # of that number, where `rest` is not 0


class _Part:
    """A message in one buffer."""

    def __init__(self, region: Region) -> None:
        self._region, self._item = region, as_datatype(region._item)
        self.size = region.size // self._item.size * _size(self._item)
        if len(codecs := {codec_of(name)[0] for name in census(self._item)}) == 1:
            check_numbers(region, codecs.pop().native)
        first, self.shortcut = region._first, None
        if engine and not first.device and (pattern := self._item._derived(_period)) is not None:
            self.shortcut = engine.Conversion(
                region._layout, first.address, not first.readonly, pattern
            )

    def start(self, window: Move, module: Module | None) -> Completion:
        start, stop = window.start, window.start + window.nbytes
        if self.shortcut and isinstance(module, Host):
            period = self.shortcut.period
            begin, end = start + -start % period, stop - stop % period
            packed = window.packed.address + begin - start
            if begin < end and self.shortcut.move(packed, begin, end - begin, window.packing):
                self._by_strands(window, start, begin, module)
                return self._by_strands(window, end, stop, module)
        return self._by_strands(window, start, stop, module)

    def _by_strands(self, window: Move, start: int, stop: int, module: Module | None) -> Completion:
        completion, most = DONE, DEVICE_BYTES if window.user.device else HOST_BYTES
        while start < stop:
            head, end = self._cut(start), min(stop, start + most)
            tail = self._cut(end)
            if head.rest or end - tail.rest <= start:
                codec = head.codec or tail.codec
                assert codec
                end = min(stop, start - head.rest + codec.external)
                self._split(codec, head, _within(window, start, end), module)
            else:
                end -= tail.rest
                whole = self._whole(head, tail, _within(window, start, end), module)
                completion = _after(completion, whole)
            start = end
        return completion

    def _whole(self, head: _Cut, tail: _Cut, window: Move, module: Module | None) -> Completion:
        if window.packed.device is not window.user.device:
            return moving.through_scratch(
                window, lambda near: self._whole(head, tail, near, module)
            )
        completion = DONE
        for codec, numbers in self._strands.items():
            if which := range(head.before[codec], tail.before[codec]):
                completion = _after(completion, numbers.start(which, window, module))
        return completion

    def _split(self, codec: Codec, head: _Cut, window: Move, module: Module | None) -> None:
        piece, packed = np.empty(window.nbytes, np.uint8), window.packed
        if not window.packing:
            move_now(Run(len(piece)), packed, piece, True, window.packed_stream)
        self._strands[codec].split(head.before[codec], head.rest, piece, window, module)
        if window.packing:
            move_now(Run(len(piece)), packed, piece, False, window.packed_stream)

    def _cut(self, position: int) -> _Cut:
        elements, rest, element = cut_at(self._item, position, _size)
        before: Counter[Codec] = Counter()
        for name, count in elements.items():
            before[codec_of(name)[0]] += count * codec_of(name)[1]
        if not rest:
            return _Cut(before, 0, None)
        codec, _ = codec_of(element)
        before[codec] += rest // codec.external  # the real part of a complex number
        return _Cut(before, rest % codec.external, codec if rest % codec.external else None)

    @cached
    def _strands(self) -> dict[Codec, Numbers]:
        region, item = self._region, self._item
        elements: dict[Codec, set[str]] = defaultdict(set)
        for name in census(item):
            elements[codec_of(name)[0]].add(name)
        strands = {}
        for codec, names in elements.items():
            (first, layout), where = (region._first, region._layout), Placed(0, Run(self.size))
            if len(elements) > 1:
                first, layout, where = strand_of(region, frozenset(names), _size)
                if layout.size == region.size:  # a list that only named a view's elements
                    raise BufferError(f"external32 of {item} needs a contiguous buffer")
            strands[codec] = Numbers(codec, first, layout, where)
        return strands


def _within(move: Move, start: int, stop: int) -> Move:
    return replace(
        move, packed=move.packed + (start - move.start), start=start, nbytes=stop - start
    )


def _after(earlier: Completion, later: Completion) -> Completion:
    """What is not done at once is in order on one stream."""
    return earlier if later is DONE else later


def _size(datatype: Datatype) -> int:
    return datatype._derived(_external_size)


def _external_size(datatype: Datatype) -> int:
    codecs = ((codec_of(name), count) for name, count in census(datatype).items())
    return sum(count * numbers * codec.external for (codec, numbers), count in codecs)


def _period(datatype: Datatype) -> Any:
    """The shortest pattern that is plain to see, as the engine's table; None if it takes none."""
    codecs = {codec_of(name)[0] for name in census(datatype)}
    while len(blocks := members(datatype)) == 1:
        datatype = blocks[0][1]
    if any(codec.is_long_double or codec.native < codec.external for codec in codecs):
        return None
    if len(codecs) > 1 and datatype.size > engine.LARGEST_PERIOD:
        return None
    pattern = _pattern(datatype) if len(codecs) > 1 else [(codecs.pop(), 1)]
    return np.array([(*codec, count) for codec, count in pattern], np.int64)


def _pattern(datatype: Datatype) -> Pattern:
    pattern = [] if members(datatype) else [codec_of(datatype._name)]
    for count, member in members(datatype):
        inner = member._derived(_pattern)
        for codec, n in [(inner[0][0], inner[0][1] * count)] if len(inner) == 1 else inner * count:
            earlier = pattern.pop()[1] if pattern and pattern[-1][0] == codec else 0
            pattern.append((codec, earlier + n))
    return pattern
