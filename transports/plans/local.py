"""The transport from a rank to itself."""

from typing import NamedTuple

from convertor.memory.pool import scratch
from convertor.tables import Boxes, Side, scaling, sole_element

from ..node.room import check_room
from .graph import Edge, laid_out
from .parts import Bundle, Group, Part, packed
from .transport import Lane, Placed, Setting, Slots


class Direct(NamedTuple):
    """A part of a receive that is copied straight from its send."""

    number: int  # of the receive
    part: Part | Bundle  # with the scales of both
    source: Side | Boxes


class Local:
    """Pieces are copied directly where they can be. The others go through one buffer."""

    name = "local"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self.edges = edges  # none, or the sending one and the receiving one
        self.slots: Slots | None = None
        self._room = 0  # of the slots
        self._setting = setting

    def routes(self, placed: Placed) -> tuple[list[Direct], list[Lane]]:
        """The direct copies, and the lanes of all other parts."""
        direct, sends, receives = [], [], []
        for send, receive in zip(*(placed[edge] for edge in self.edges), strict=True):
            if found := _direct(send, receive):
                direct += found
            else:
                sends.append(send)
                receives.append(receive)
        if not sends:
            return direct, []
        offsets, nbytes = laid_out(sum(part.size for part in group.parts) for group in sends)
        if self.slots is None or nbytes > self._room:
            self.slots = self._new_slots(nbytes)
            self._room = nbytes
        out, into = packed(sends, offsets), packed(receives, offsets)
        return direct, [Lane(True, self.slots, out), Lane(False, self.slots, into)]

    def _new_slots(self, nbytes: int) -> Slots:
        devices = self.edges[0].devices | self.edges[1].devices
        if len(devices) > 1 or None in devices:
            check_room(nbytes)
            return Slots(self._setting.staging(devices, nbytes))
        if gpu := self.edges[0].device:
            return Slots(self._setting.on_gpu(gpu, nbytes), is_queued=True)
        (device,) = devices
        self._setting.hold(device, nbytes)
        return Slots(scratch(device, nbytes))


def _direct(send: Group, receive: Group) -> list[Direct] | None:
    """None if the send must be read before a receive is written, or one copy cannot do it all."""
    if [part.size for part in send.parts] != [part.size for part in receive.parts]:
        return None
    if 1 not in (abs(send.scale), abs(receive.scale)):  # each product is rounded
        return None
    found = []
    for source, target in zip(send.parts, receive.parts, strict=True):
        if source.meets_opposite or source.device is not target.device:
            return None
        if target.operation and target.has_mixed_elements:
            return None
        if source.scaling:
            assert isinstance(source, Part) and isinstance(target, Part)
            if sole_element(target.region) != sole_element(source.region):
                return None
            target = target._replace(scaling=scaling(source.region, send.scale * receive.scale))
        found.append(Direct(receive.number, target, source.side))
    return found
