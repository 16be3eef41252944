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

from ..node.chunks import HostHandle, device_heap, flags_heap
from ..node.mappings import OUT_OF_REACH, device_memory, host_memory, pin_for_good
from ..node.ranges import rounded_up
from .actions import BROKEN, Action, Signal
from .device_link import BUSY, EMPTY, FULL, DeviceLink
from .edge import Edge, Setting, Transport
from .link import LINK_BYTES, Edges, awaiting, connect, leave_with

SLOTS, SLOT_ALIGNMENT = 3, 256


class Use:
    """Lasts as long as a plan, its queued work or its graphs need their links."""


class Ipc(Transport):
    name = "ipc"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self.setting, self._use = setting, Use()
        setting.memory.append(self._use)
        into, out = ([(e,) for e in edges if e.sending == sending] for sending in (False, True))
        opened = connect(into, out, setting.context, self._offer, self._accept)
        super().__init__([edge for (edge,) in opened], setting)
        self._links: dict[Any, list[DeviceLink]] = defaultdict(list)
        for (edge,), link in opened.items():
            edge.buffer = setting.lasting(link.memory[1])
            edge.stride, edge.queued = _stride(edge), True
            link.is_in_plan = True
            self._links[edge.device].append(link)
        for edge in edges:
            if edge.why.endswith(OUT_OF_REACH):  # which only the sender has found out for itself
                setting.context.node.peers[edge.peer].ipc_has_failed = True

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.not_shared or edge.needs("cuda")

    def _offer(self, edges: Edges) -> DeviceLink:
        (edge,) = edges
        flags = flags_heap.lease(LINK_BYTES)
        slots = device_heap(edge.device).lease(SLOTS * _stride(edge))
        return self._new_link(edge, flags, flags.owner.handle, slots)

    def _accept(self, edges: Edges, handles: list[Any]) -> DeviceLink:
        (edge,) = edges
        peer = self.setting.context.node.peers[edge.peer]
        flags, slots = host_memory(peer, handles[0]), device_memory(peer, handles[1], edge.device)
        return self._new_link(edge, flags, handles[0], slots)

    def _new_link(
        self, edge: Edge, flags: Pointer, place: HostHandle, slots: Pointer
    ) -> DeviceLink:
        if not edge.device.awaits_64_bits:
            raise BufferError(f"{edge.device} cannot await 64 bits, which `Cancel` needs")
        chunk = pin_for_good(edge.device, flags + -place.offset, place.chunk_bytes)
        link = DeviceLink([flags, slots], edge, self.setting.step, chunk + place.offset)
        return leave_with(self._use, link)

    def before(self) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, out, _ in self._by_device():
            busy = [link.on_device(link.ours + BUSY) for link in links]
            empty = timeline.awaiting(_words(out, EMPTY), [1] * len(out))
            actions.append(Signal(timeline, [], [timeline.writing(busy, [1] * len(busy)), empty]))
        return actions

    def packed(self, stage: int) -> list[Action]:
        actions: list[Action] = []
        if stage == 0:
            for timeline, links, out, _ in self._by_device():
                counters = timeline.writing([link.on_device(link.ours) for link in links])
                flags = timeline.writing(_words(out, EMPTY, FULL), [0, 1] * len(out))
                actions.append(Signal(timeline, [counters], [flags], raises=True))
        return actions

    def arriving(self, stage: int) -> list[Action]:
        actions: list[Action] = []
        if stage == 0:
            for timeline, links, _, into in self._by_device():
                counters = timeline.awaiting([link.on_device(link.theirs) for link in links])
                full = timeline.awaiting(_words(into, FULL), [1] * len(into))
                actions.append(awaiting(links, by_stream=True))
                actions.append(Signal(timeline, [counters], [full]))
        return actions

    def after(self) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, _, into in self._by_device():
            words = _words(into, FULL, EMPTY) + [link.on_device(link.ours + BUSY) for link in links]
            values = [0, 1] * len(into) + [0] * len(links)
            actions.append(Signal(timeline, [], [timeline.writing(words, values)]))
        return actions

    def cancel(self) -> None:
        for links in self._links.values():
            for link in links:
                link.end(BROKEN)
                link.release()

    def free(self) -> None:
        for links in self._links.values():
            for link in links:
                link.is_freed = True

    def _by_device(self) -> list[tuple[Any, list[DeviceLink], list[DeviceLink], list[DeviceLink]]]:
        """Each timeline, with its links: all, the outgoing and the incoming."""
        return [
            (
                self.setting.timelines[device],
                links,
                [link for link in links if not link.is_owner],
                [link for link in links if link.is_owner],
            )
            for device, links in self._links.items()
        ]


def _stride(edge: Edge) -> int:
    return rounded_up(edge.nbytes, SLOT_ALIGNMENT)


def _words(links: list[DeviceLink], *words: int) -> list[int]:
    return [link.on_device(word) for link in links for word in words]
