"""external32 for any fragment in any memory: a message's numbers, one width at a time."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from datatypes import Datatype
from datatypes.layout import Run
from datatypes.signature import census, cut_at, members
from datatypes.value import cached

from ..memcpy.codecs import Codec, as_converted, codec_of
from ..memcpy.converting import Numbers
from ..memcpy.host import engine
from ..memcpy.selection import bounced, move_now
from ..memory.in_flight import DONE, Completion
from ..messages.region import Region, elements_of
from ..moves.move import Module, Move

# How much is converted at a time: what stays in the host's cache, and what keeps a device busy.
HOST_BYTES, DEVICE_BYTES = 256 << 10, 64 << 20

Pattern = list[tuple[Codec, int]]  # what repeats throughout a message: so many numbers of each


class _Cut(NamedTuple):
    """A position in the external bytes."""

    before: Counter[Codec]  # the numbers that end at or before it
    rest: int  # how far it lies within the next number
    codec: Codec | None  # of that number, where `rest` is not 0


class ByWidth:
    """A message in one buffer, whose `size` and positions count in external bytes."""

    def __init__(self, region: Region) -> None:
        self._region, self._item = region, as_converted(region._item)
        self.size = region.size // self._item.size * _size(self._item)
        self._groups: dict[Codec, set[str]] = defaultdict(set)
        for name in census(self._item):
            self._groups[codec_of(name)[0]].add(name)
        if len(self._groups) == 1:
            _ = self._numbers  # which refuses a gap within a number; the engine would not

    def pattern(self) -> Any:
        """The table of the host engine's `Conversion`, or None if that cannot serve."""
        return self._item._derived(_period)

    def start(self, fragment: Move, start: int, stop: int, module: Module | None) -> Completion:
        """Move the part of a fragment between two positions."""
        completion, most = DONE, DEVICE_BYTES if fragment.user.device else HOST_BYTES
        while start < stop:
            head, end = self._cut(start), min(stop, start + most)
            tail = self._cut(end)
            if head.rest or end - tail.rest <= start:
                codec = head.codec or tail.codec
                assert codec
                end = min(stop, start - head.rest + codec.external)
                self._split(codec, head, fragment.within(start, end), module)
            else:
                end -= tail.rest
                whole = self._whole(head, tail, fragment.within(start, end), module)
                completion = _after(completion, whole)
            start = end
        return completion

    def _whole(self, head: _Cut, tail: _Cut, fragment: Move, module: Module | None) -> Completion:
        if fragment.packed.device is not fragment.user.device:
            return bounced(fragment, lambda near: self._whole(head, tail, near, module))
        completion = DONE
        for codec, numbers in self._numbers.items():
            if which := range(head.before[codec], tail.before[codec]):
                completion = _after(completion, numbers.start(which, fragment, module))
        return completion

    def _split(self, codec: Codec, head: _Cut, fragment: Move, module: Module | None) -> None:
        piece, packed = np.empty(fragment.nbytes, np.uint8), fragment.packed
        if not fragment.packing:
            move_now(Run(len(piece)), packed, piece, True, fragment.packed_stream)
        self._numbers[codec].split(head.before[codec], head.rest, piece, fragment, module)
        if fragment.packing:
            move_now(Run(len(piece)), packed, piece, False, fragment.packed_stream)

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
    def _numbers(self) -> dict[Codec, Numbers]:
        region, groups = self._region, self._groups
        found = elements_of(region, groups, lambda codec: codec.native, _size, self._item)
        # A list may only have named a view's elements.
        if len(groups) > 1 and any(layout.size == region.size for _, layout, _ in found.values()):
            raise BufferError(f"external32 of {self._item} needs a contiguous buffer")
        return {codec: Numbers(codec, *where) for codec, where in found.items()}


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
    if any(not codec.is_plain or codec.native < codec.external for codec in codecs):
        return None
    if len(codecs) > 1 and datatype.size > engine.LARGEST_PERIOD:
        return None
    pattern = _pattern(datatype) if len(codecs) > 1 else [(codecs.pop(), 1)]
    return np.array([(*codec[:3], count) for codec, count in pattern], np.int64)


def _pattern(datatype: Datatype) -> Pattern:
    pattern = [] if members(datatype) else [codec_of(datatype._name)]
    for count, member in members(datatype):
        inner = member._derived(_pattern)
        for codec, n in [(inner[0][0], inner[0][1] * count)] if len(inner) == 1 else inner * count:
            earlier = pattern.pop()[1] if pattern and pattern[-1][0] == codec else 0
            pattern.append((codec, earlier + n))
    return pattern
