"""Lays out a step: the packs and unpacks of all edges, among the actions of their transports."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from convertor import copy
from convertor.memory.device import Device
from convertor.messages.region import Region

from .actions import Action, Call, Combine, Finish, Moves, Moving, Slotted
from .edge import Edge, Setting, Transport
from .overlaps import waves
from .pieces import Piece

# The host sees to its own pieces while those of its peers are on their way.
BEFORE_ALL, AFTER_ALL = -1, 1 << 62


class Part(NamedTuple):
    """The plan's region for a part of a piece, and where it is packed. Or a `source` to copy."""

    region: Region
    edge: Edge
    offset: int
    source: Region | None = None

    def fragments(self) -> Iterator[tuple[int, int, int]]:
        """Each stage that it has bytes in, with the first of those and their number."""
        size, length = self.region.size, self.edge.fragment
        for stage in range(self.offset // length, (self.offset + size - 1) // length + 1):
            start = max(0, stage * length - self.offset)
            yield stage, start, min(size, (stage + 1) * length - self.offset) - start

    @property
    def device(self) -> Device | None:
        device: Device | None = self.region._first.device
        return device

    @property
    def is_local_on_host(self) -> bool:
        return self.edge.transport == "local" and self.device is None


Fragment = tuple[Part, int, int]
Groups = dict[tuple[int, int], dict[Device | None, list[Fragment]]]  # by wave, stage and memory


def parts_of(
    edges: list[Edge], adopted: dict[int, list[Region]]
) -> Iterator[tuple[Piece, list[Part]]]:
    """For each piece of the edges. `adopted` has the plan's regions, by the piece's number."""
    for edge in edges:
        for piece, offset in edge.placed():
            parts = []
            for region in adopted[piece.number]:
                parts.append(Part(region, edge, offset))
                offset += region.size
            yield piece, parts


class Scheduler(NamedTuple):
    transports: list[Transport]
    setting: Setting
    streams: dict[Device | None, Any]  # a timeline, or what the program gave

    def wait(self, receives: list[Part], operation: Any) -> list[Action]:
        """The actions of `Wait`, for receives in the order in which they are to be applied."""
        groups: Groups = defaultdict(lambda: defaultdict(list))
        if operation:  # each is whole, and waits for all before it
            stages = (max(part.fragments())[0] for part in receives)
            for part, stage in zip(receives, accumulate(stages, max), strict=True):
                groups[0, stage][part.device].append((part, 0, part.region.size))
        else:
            for part, wave in zip(receives, waves([p.region for p in receives]), strict=True):
                for stage, start, nbytes in part.fragments():
                    stage = BEFORE_ALL if part.is_local_on_host else stage
                    groups[wave, stage][part.device].append((part, start, nbytes))

        actions: list[Action] = []
        arrived = 0

        def arrive(stages: int) -> None:
            nonlocal arrived
            for stage in range(arrived, stages):
                actions.extend(a for each in self.transports for a in each.arriving(stage))
            arrived = max(arrived, stages)

        for (_, stage), by_device in sorted(groups.items()):
            arrive(stage + 1)
            for device, fragments in by_device.items():
                actions += self._unpacks(device, fragments, operation)
        arrive(self._stages(sending=False))
        return actions + [action for each in self.transports for action in each.after()]

    def start(self, sends: list[Part], wait: list[Action]) -> list[Action]:
        """The actions of `Start`. A device is given all its packs before the host waits for any."""
        groups: dict[int, dict[Device | None, list[Fragment]]] = defaultdict(dict)
        for part in sends:
            for stage, start, nbytes in part.fragments():
                stage = AFTER_ALL if part.is_local_on_host else stage
                groups[stage].setdefault(part.device, []).append((part, start, nbytes))

        actions = _finishing(wait) + [a for each in self.transports for a in each.before()]
        on_devices = {
            stage: [self._moves(device, each, True) for device, each in by_device.items() if device]
            for stage, by_device in sorted(groups.items())
        }
        actions += [action for packs in on_devices.values() for action in packs]
        queued = [each for each in self.transports if each.edges[0].queued]
        for stage in sorted({*groups, *range(self._stages(sending=True))}):
            actions += [action for each in queued for action in each.packed(stage)]
            if on_host := groups[stage].get(None):
                actions.append(self._moves(None, on_host, True))
            actions += _finishing(on_devices.get(stage, []))
            others = (each for each in self.transports if each not in queued)
            actions += [action for each in others for action in each.packed(stage)]
        return actions

    def _stages(self, sending: bool) -> int:
        edges = (edge for each in self.transports for edge in each.edges if edge.sending == sending)
        return max([1, *(-(-edge.nbytes // edge.fragment) for edge in edges)])

    def _unpacks(self, device: Device | None, fragments: list[Fragment], op: Any) -> list[Action]:
        stream, timeline = self.streams[device], self.setting.timelines.get(device)
        actions: list[Action] = [
            Call(partial(copy, part.region, part.source, stream), timeline)
            for part, _, _ in fragments
            if part.source
        ]
        if op:
            parts = [(part.region, _slotted(part, 0)) for part, _, _ in fragments]
            actions.append(Combine(parts, op, *self._how(device, fragments)))
        elif packed := [each for each in fragments if not each[0].source]:
            actions.append(self._moves(device, packed, False))
        return actions

    def _moves(self, device: Device | None, fragments: list[Fragment], packing: bool) -> Moves:
        parts = [(part.region, _slotted(part, start), start, n) for part, start, n in fragments]
        return Moves(parts, packing, *self._how(device, fragments))

    def _how(self, device: Device | None, fragments: list[Fragment]) -> tuple[Any, bool, bool]:
        """The stream, whether that is a timeline, and whether the host must see the work end."""
        watched = device is not None and not all(part.edge.queued for part, _, _ in fragments)
        return self.streams[device], device in self.setting.timelines, watched


def _slotted(part: Part, start: int) -> Slotted:
    return Slotted(part.edge.buffer, part.offset + start, part.edge.stride)


def _finishing(actions: Any) -> list[Action]:
    watched = [each for each in actions if isinstance(each, Moving) and each.watched]
    return [Finish(watched)] if watched else []
