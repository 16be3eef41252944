"""Lays out a step: the copies of all edges, among the instructions of their transports."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from convertor.memory.device import Device
from convertor.memory.in_flight import Completion
from convertor.tables import Call, Instruction, Queueing, Step, instructions

from .channel import Channel
from .parts import Bundle, Part
from .transport import Lane, Placed, Share

# Stages for the host's copies to its own rank, which it makes while its peers' are on their way.
BEFORE_ALL, AFTER_ALL = -1, 1 << 62


class Route(NamedTuple):
    """A part, and the other side of its copies."""

    number: int  # of its group
    part: Part | Bundle
    other: Any  # a `Side`, or for a bundle also `Boxes`
    fragments: list[tuple[int, int, int]]  # each as its stage, and its bytes' start and stop
    is_queued: bool  # see `Slots`


class Batch:
    """The copies of one stage in one memory."""

    def __init__(self) -> None:
        self.copies: list[Any] = []
        self.is_queued = True  # so the host need not learn when a device has done them


Stages = dict[int, dict[Device | None, Batch]]


class Lowering:
    """All that a step's instructions follow from, but for the alignment of the arrays."""

    def __init__(self, channel: Channel, placed: Placed, zeroes_sends: bool) -> None:
        self.channel = channel
        self._shares = [transport.share(placed) for transport in channel.transports]
        direct, own_lanes = channel.local.routes(placed)
        self._sends: list[Route] = []
        self._receives: list[Route] = []
        for share in self._shares:
            for lane in share.lanes:
                self._add(lane, is_own=False)
        for lane in own_lanes:
            self._add(lane, is_own=True)
        for number, part, source in direct:
            stage = 0 if part.device else BEFORE_ALL
            self._receives.append(Route(number, part, source, [(stage, 0, part.size)], True))
        self._receives.sort(key=attrgetter("number"))
        sent = [groups for edge, groups in placed.items() if zeroes_sends and edge.sending]
        self._zeroed = [part for groups in sent for group in groups for part in group.parts]

    def _add(self, lane: Lane, is_own: bool) -> None:
        sending, slots, parts = lane
        for number, part, offset in parts:
            size = part.size
            if is_own and part.device is None:
                fragments = [(AFTER_ALL if sending else BEFORE_ALL, 0, size)]
            else:
                fragments = _fragments(offset, size, slots.fragments)
            route = Route(number, part, slots.side(offset, size), fragments, slots.is_queued)
            (self._sends if sending else self._receives).append(route)

    def instructions(self, alignment: int) -> tuple[list[Instruction], list[Instruction]]:
        """Those of `Start`, and those of `Wait`."""
        unpacks = _by_stage(self._receives, sending=False)
        start = self._start(_by_stage(self._sends, sending=True), alignment)
        if any(route.part.device and not route.is_queued for route in self._receives):
            start.insert(0, _finishing(self.channel.unpacks, "the last step's unpacks"))
        return start, self._wait(unpacks, alignment)

    def _start(self, packs: Stages, alignment: int) -> list[Instruction]:
        """A device is given all its packs before the host waits for any."""
        found = [each for share in self._shares for each in share.before]
        completions: dict[int, list[Completion]] = {}
        for stage, batches in sorted(packs.items()):
            for device, batch in batches.items():
                if device is not None:
                    watched = None if batch.is_queued else completions.setdefault(stage, [])
                    found += self._copying(batch.copies, device, alignment, watched)

        queued = _joined([share.packed for share in self._shares if _is_queued(share)])
        others = _joined([share.packed for share in self._shares if not _is_queued(share)])
        for stage in sorted({*packs, *queued, *others}):
            found += queued[stage]
            if on_host := packs[stage].get(None):
                found += self._copying(on_host.copies, None, alignment)
            if stage in completions:
                found.append(_finishing(completions[stage], "the packs"))
            found += others[stage]
        return found

    def _wait(self, unpacks: Stages, alignment: int) -> list[Instruction]:
        """A send that meets a receive has been packed by now. Any other is read until the end."""
        arriving = _joined([share.arriving for share in self._shares])
        found = self._zeroing(alignment, meets_opposite=True)
        for stage in sorted({*unpacks, *arriving}):
            found += arriving[stage]
            for device, batch in unpacks[stage].items():
                watched = None if device is None or batch.is_queued else self.channel.unpacks
                found += self._copying(batch.copies, device, alignment, watched)
        found += [each for share in self._shares for each in share.after]
        return found + self._zeroing(alignment, meets_opposite=False)

    def _zeroing(self, alignment: int, meets_opposite: bool) -> list[Instruction]:
        by_device: dict[Device | None, list[Any]] = defaultdict(list)
        for part in self._zeroed:
            if part.meets_opposite == meets_opposite:
                by_device[part.device] += part.copies_of_zeros()
        batches = by_device.items()
        return [
            each for device, copies in batches for each in self._copying(copies, device, alignment)
        ]

    def _copying(
        self,
        copies: list[Any],
        device: Device | None,
        alignment: int,
        completions: list[Completion] | None = None,
    ) -> list[Instruction]:
        stream, timeline = self.channel.streams[device], self.channel.setting.timelines.get(device)
        return instructions(copies, Queueing(stream, timeline, alignment, completions))


def _is_queued(share: Share) -> bool:
    return bool(share.lanes) and share.lanes[0].slots.is_queued


def _joined(by_share: list[Sequence[list[Instruction]]]) -> dict[int, list[Instruction]]:
    """The instructions of several shares, by stage."""
    stages: dict[int, list[Instruction]] = defaultdict(list)
    for each in by_share:
        for stage, some in enumerate(each):
            stages[stage] += some
    return stages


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
        copies: list[Any] = part.copies(other, sending)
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
