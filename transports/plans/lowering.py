"""Lays out a step: the copies of all edges, among the instructions of their transports."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from convertor.memory.device import Device
from convertor.memory.in_flight import Completion
from convertor.tables import (
    Call,
    Copy,
    Instruction,
    Queueing,
    Side,
    Step,
    copies_of_zeros,
    instructions,
)

from .channel import Channel
from .local import Direct, Local
from .pieces import Part

# Stages for the host's copies to its own rank, which it makes while its peers' are on their way.
BEFORE_ALL, AFTER_ALL = -1, 1 << 62


class Route(NamedTuple):
    """A part, and the other side of its copies."""

    number: int  # of its piece
    part: Part
    other: Side
    fragments: list[tuple[int, int, int]]  # each as its stage, and its bytes' start and stop
    is_queued: bool  # see `Slots`


class Batch:
    """The copies of one stage in one memory."""

    def __init__(self) -> None:
        self.copies: list[Copy] = []
        self.is_queued = True  # so the host need not learn when a device has done them


Stages = dict[int, dict[Device | None, Batch]]


class Lowering(NamedTuple):
    """All that a step's instructions follow from, but for the alignment of the arrays."""

    channel: Channel
    direct: list[Direct]
    zeroed: list[Part]  # sends that the step leaves as zeros

    def instructions(self, alignment: int) -> tuple[list[Instruction], list[Instruction]]:
        """Those of `Start`, and those of `Wait`."""
        receives = [*self._routes(sending=False)]
        for number, part, source in self.direct:
            stage = 0 if part.device else BEFORE_ALL
            receives.append(Route(number, part, source, [(stage, 0, part.size)], True))
        receives.sort(key=lambda route: route.number)
        unpacks = _by_stage(receives, sending=False)
        start = self._start(_by_stage([*self._routes(sending=True)], sending=True), alignment)
        batches = (each for stage in unpacks.values() for each in stage.items())
        if any(device and not batch.is_queued for device, batch in batches):
            start.insert(0, _finishing(self.channel.unpacks, "the last step's unpacks"))
        return start, self._wait(unpacks, alignment)

    def _routes(self, sending: bool) -> Iterator[Route]:
        for transport in self.channel.transports:
            for edge, slots in transport.slots.items():
                if edge.sending != sending:
                    continue
                for entry, part, offset in edge.packed:
                    if offset in slots.unpacked:
                        continue
                    if isinstance(transport, Local) and part.device is None:
                        fragments = [(AFTER_ALL if sending else BEFORE_ALL, 0, part.size)]
                    else:
                        fragments = _fragments(offset, part.size, slots.fragments)
                    packed = slots.side(offset, part.size)
                    yield Route(entry.number, part, packed, fragments, slots.is_queued)

    def _start(self, packs: Stages, alignment: int) -> list[Instruction]:
        """A device is given all its packs before the host waits for any."""
        transports = self.channel.transports
        found = [each for transport in transports for each in transport.before()]
        completions: dict[int, list[Completion]] = {}
        for stage, batches in sorted(packs.items()):
            for device, batch in batches.items():
                if device is not None:
                    watched = None if batch.is_queued else completions.setdefault(stage, [])
                    found += self._copying(batch.copies, device, alignment, watched)

        queued = [each for each in transports if next(iter(each.slots.values())).is_queued]
        others = [each for each in transports if each not in queued]
        for stage in sorted({*packs, *range(self._stages(sending=True))}):
            found += [each for transport in queued for each in transport.packed(stage)]
            if on_host := packs[stage].get(None):
                found += self._copying(on_host.copies, None, alignment)
            if stage in completions:
                found.append(_finishing(completions[stage], "the packs"))
            found += [each for transport in others for each in transport.packed(stage)]
        return found

    def _wait(self, unpacks: Stages, alignment: int) -> list[Instruction]:
        """A send that meets a receive has been packed by now. Any other is read until the end."""
        transports = self.channel.transports
        found = self._zeroing([part for part in self.zeroed if part.meets_opposite], alignment)
        for stage in sorted({*unpacks, *range(self._stages(sending=False))}):
            if stage != BEFORE_ALL:
                found += [each for transport in transports for each in transport.arriving(stage)]
            for device, batch in unpacks[stage].items():
                watched = None if device is None or batch.is_queued else self.channel.unpacks
                found += self._copying(batch.copies, device, alignment, watched)
        found += [each for transport in transports for each in transport.after()]
        rest = [part for part in self.zeroed if not part.meets_opposite]
        return found + self._zeroing(rest, alignment)

    def _stages(self, sending: bool) -> int:
        slots = (each for transport in self.channel.transports for each in transport.slots.items())
        return max([1, *(len(each.fragments) for edge, each in slots if edge.sending == sending)])

    def _zeroing(self, parts: list[Part], alignment: int) -> list[Instruction]:
        by_device: dict[Device | None, list[Copy]] = defaultdict(list)
        for part in parts:
            by_device[part.device] += copies_of_zeros(part.region, part.side)
        batches = by_device.items()
        return [
            each for device, copies in batches for each in self._copying(copies, device, alignment)
        ]

    def _copying(
        self,
        copies: list[Copy],
        device: Device | None,
        alignment: int,
        completions: list[Completion] | None = None,
    ) -> list[Instruction]:
        stream, timeline = self.channel.streams[device], self.channel.setting.timelines.get(device)
        return instructions(copies, Queueing(stream, timeline, alignment, completions))


def _fragments(offset: int, size: int, starts: Sequence[int]) -> list[tuple[int, int, int]]:
    """The `Route.fragments` of a part at an offset, in an edge whose fragments have `starts`."""
    stages = range(bisect_right(starts, offset) - 1, bisect_left(starts, offset + size))
    cuts = [0, *(starts[stage] - offset for stage in stages[1:]), size]
    return list(zip(stages, cuts, cuts[1:], strict=False))


def _by_stage(routes: list[Route], sending: bool) -> Stages:
    """The copies of some routes. Receives that may meet keep their order, whenever they arrive."""
    stages: Stages = defaultdict(lambda: defaultdict(Batch))
    latest: dict[int, int] = {}  # by cluster: the stage of its last receive
    for _, part, other, fragments, is_queued in routes:
        copies = part.copies(other, sending)
        if len(fragments) == 1 or part.cluster or copies[0].arithmetic:
            stage, _, _ = fragments[0 if sending else -1]
            if part.cluster:
                stage = latest[part.cluster] = max(stage, latest.get(part.cluster, stage))
            staged = [(stage, copies)]
        else:
            staged = [(at, [copies[0]._replace(start=a, stop=b)]) for at, a, b in fragments]
        for stage, some in staged:
            batch = stages[stage][part.device]
            batch.copies += some
            batch.is_queued &= is_queued
    return stages


def _finishing(completions: list[Completion], what: str) -> Instruction:
    return Call(f"wait until the device has done {what}", partial(_finish, completions))


def _finish(completions: list[Completion], _: Step) -> None:
    while completions:
        completions[-1].wait()
        completions.pop()
