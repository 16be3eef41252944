"""The transport for CUDA memory on one node. The sender packs straight into the receiver's slots.

The streams raise and await the link's counters, so the host only queues work. A replayed graph
cannot count. So a captured step has a third slot, and two flags that the streams reset:

    sender      await EMPTY, pack, clear EMPTY, set FULL
    receiver    await FULL, unpack, clear FULL, set EMPTY
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from convertor.memory.pointer import Pointer
from convertor.memory.timeline import Timeline
from convertor.tables import Instruction

from ..node.chunks import DeviceHandle, HostHandle, device_heap, flags_heap
from ..node.mappings import OUT_OF_REACH, device_memory, host_memory, pin_for_good
from ..node.ranges import rounded_up
from .counters import BROKEN
from .device_link import BUSY, EMPTY, FULL, DeviceLink
from .graph import Edge
from .link import LINK_BYTES, Edges, Linked, awaiting, leave_with
from .transport import Placed, Setting, Share, Slots

SLOTS, SLOT_ALIGNMENT = 3, 256
WRITE, AWAIT = False, True  # what a stream does to a flag


class Use:
    """Lasts as long as a plan, its queued work or its graphs need their links."""


class Ipc(Linked[DeviceLink]):
    name = "ipc"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self._use = Use()
        setting.memory.append(self._use)
        into, out = ([(e,) for e in edges if e.sending == sending] for sending in (False, True))
        super().__init__([*into], [*out], setting)

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.not_shared or edge.needs("cuda")

    def _offer(self, edges: Edges) -> DeviceLink:
        (edge,) = edges
        flags = flags_heap.lease(LINK_BYTES)
        slots = device_heap(edge.device).lease(SLOTS * _stride(edge))
        return self._new_link(edge, flags, flags.owner.handle, slots)

    def _accept(self, edges: Edges, offer: list[Any]) -> DeviceLink:
        (edge,) = edges
        peer, place = self.setting.context.node.peers[edge.peer], HostHandle(*offer[0])
        slots = device_memory(peer, DeviceHandle(*offer[1]), edge.device)
        return self._new_link(edge, host_memory(peer, place), place, slots)

    def _new_link(
        self, edge: Edge, flags: Pointer, place: HostHandle, slots: Pointer
    ) -> DeviceLink:
        if not edge.device.awaits_64_bits:
            raise BufferError(f"{edge.device} cannot await 64 bits, which `Cancel` needs")
        chunk = pin_for_good(edge.device, flags + -place.offset, place.chunk_bytes)
        link = DeviceLink([flags, slots], edge, self.setting.step, chunk + place.offset)
        return leave_with(self._use, link)

    def _slots(self, edge: Edge, link: DeviceLink) -> Slots:
        self.setting.hold(edge.device, SLOTS * _stride(edge) * link.is_owner)
        return Slots(self.setting.owned_by_plan(link.memory[1]), _stride(edge), is_queued=True)

    def _refuse(self, edges: Edges, why: str) -> None:
        super()._refuse(edges, why)
        if why.endswith(OUT_OF_REACH):  # which only the sender has found out for itself
            self.setting.context.node.peers[edges[0].peer].ipc_has_failed = True

    def share(self, placed: Placed) -> Share:
        by_timeline: dict[Timeline, list[DeviceLink]] = defaultdict(list)
        for (edge,), link in self.links.items():
            by_timeline[self.setting.timelines[edge.device]].append(link)
        before, packed, arriving, after = (
            [each for pair in by_timeline.items() for each in phase(*pair)]
            for phase in (_before, _packed, _arriving, _after)
        )
        return Share([*self.lanes(placed).values()], before, [packed], [arriving], after)

    def cancel(self) -> None:
        for link in self.links.values():
            link.end(BROKEN)
            link.release()


def _before(timeline: Timeline, links: list[DeviceLink]) -> list[Instruction]:
    captured = [(WRITE, link.on_device(link.ours + BUSY), 1) for link in links]
    captured += [(AWAIT, link.on_device(EMPTY), 1) for link in links if not link.is_owner]
    return [timeline.signal("in a graph, wait for the slots", captured=captured)]


def _packed(timeline: Timeline, links: list[DeviceLink]) -> list[Instruction]:
    ours = [link.on_device(link.ours) for link in links]
    captured = _turning([link for link in links if not link.is_owner], EMPTY, FULL)
    text = f"on the stream, signal on {len(links)} link(s)"
    return [timeline.signal(text, raised=ours, captured=captured)]


def _arriving(timeline: Timeline, links: list[DeviceLink]) -> list[Instruction]:
    theirs = [link.on_device(link.theirs) for link in links]
    captured = [(AWAIT, link.on_device(FULL), 1) for link in links if link.is_owner]
    text = f"on the stream, wait on {len(links)} link(s)"
    waiting = timeline.signal(text, awaited=theirs, captured=captured)
    return [awaiting(links, by_stream=True), waiting]


def _after(timeline: Timeline, links: list[DeviceLink]) -> list[Instruction]:
    captured = _turning([link for link in links if link.is_owner], FULL, EMPTY)
    captured += [(WRITE, link.on_device(link.ours + BUSY), 0) for link in links]
    return [timeline.signal("in a graph, give back the slots", captured=captured)]


def _stride(edge: Edge) -> int:
    return rounded_up(edge.nbytes, SLOT_ALIGNMENT)


def _turning(links: list[DeviceLink], cleared: int, then_set: int) -> list[tuple[bool, int, int]]:
    words = (cleared, 0), (then_set, 1)
    return [(WRITE, link.on_device(word), value) for link in links for word, value in words]
