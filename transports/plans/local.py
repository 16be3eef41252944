"""The transport from a rank to itself."""

from dataclasses import replace
from typing import NamedTuple

from convertor.memory.pool import scratch
from convertor.tables import Side, scaling, sole_element

from ..node.room import check_room
from .graph import Edge
from .pieces import Entry, Part
from .transport import Setting, Slots, Transport


class Direct(NamedTuple):
    """A part of a receive that is copied straight from its send."""

    number: int  # of the receive
    part: Part  # with the scales of both
    source: Side


class Local(Transport):
    """Pieces are copied `direct`ly where they can be. The others go through one buffer."""

    name = "local"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        super().__init__(edges, setting)
        self.direct: list[Direct] = []
        if not edges:
            return
        out, into = (replace(edge, entries=[]) for edge in edges)
        for send, receive in zip(edges[0].entries, edges[1].entries, strict=True):
            if direct := _direct(send, receive):
                self.direct += direct
            else:
                out.entries.append(send)
                into.entries.append(receive)
        if out.entries:
            self.slots = dict.fromkeys([out, into], self._slots(out, into))

    def _slots(self, out: Edge, into: Edge) -> Slots:
        devices = out.devices | into.devices
        if len(devices) > 1 or None in devices:
            check_room(out.nbytes)
            return Slots(self.setting.staging(devices, out.nbytes))
        buffer = scratch(devices.pop(), out.nbytes)
        if out.device:
            return Slots(self.setting.owned_by_plan(buffer), is_queued=True)
        return Slots(buffer)


def _direct(send: Entry, receive: Entry) -> list[Direct] | None:
    """None if the send must be read before a receive is written, or one copy cannot do it all."""
    if [part.size for part in send.parts] != [part.size for part in receive.parts]:
        return None
    if 1 not in (abs(send.scale), abs(receive.scale)):  # each product is rounded
        return None
    found = []
    for source, target in zip(send.parts, receive.parts, strict=True):
        element = sole_element(target.region)
        if source.meets_opposite or source.device is not target.device:
            return None
        if target.operation and element is None:
            return None
        if source.scaling:
            if element != sole_element(source.region):
                return None
            target = target._replace(scaling=scaling(source.region, send.scale * receive.scale))
        found.append(Direct(receive.number, target, source.side))
    return found
