"""The transport for CUDA memory on one node. The sender packs straight into the receiver's slots.

The streams raise and await the link's counters, so the host only queues work. A replayed graph
cannot count. So a captured step has a third slot, and two flags that the streams reset:

    sender      await EMPTY, pack, clear EMPTY, set FULL
    receiver    await FULL, unpack, clear FULL, set EMPTY

Each counter and flag is awaited with the word above it, which only the host sets, to end the waits
for good. A store to the flag itself would not do, since the peer's stream may yet overwrite it.
"""

from __future__ import annotations

import mmap
import weakref
from collections import defaultdict
from typing import Any

from convertor.memory.device import Allocation
from convertor.memory.pointer import Pointer

from ..node.segment import Handle, Offer, Segment, attach
from .actions import BROKEN, CLOSED, STATE, UNMAPPED, Action, Signal, Step
from .edge import Edge, Setting, Transport, padded
from .link import END_WORDS, Edges, Link, awaiting, connect
from .watch import Waiter, watch

SLOTS, SLOT_ALIGNMENT = 3, 256
BUSY = 3  # of each end: a captured step has begun, and not ended
EMPTY, FULL = 2 * END_WORDS, 3 * END_WORDS


class DeviceLink(Link, Waiter):
    """A link that a GPU reaches, and the `slots` of its edge. It outlasts its plan until `tidy`."""

    def __init__(self, segment: Segment, edge: Edge, slots: Pointer, step: Step) -> None:
        super().__init__(segment, edge, offered=not edge.sending)
        self.slots: Pointer | None = slots
        self.gpu, self.in_use, self.has_peer = edge.device, True, False
        self._sending, self._step, self._released = edge.sending, step, False
        self.gpu.lock(segment.address, segment.address + segment.nbytes, False)
        self._locked = True

    def is_waiting(self) -> bool:
        behind = self._is_behind(self.theirs, self._step.awaited)
        return self._is_live and (behind or bool(self.words[self.ours + BUSY]))

    def is_owing(self) -> bool:
        late = self._is_behind(self.ours, self._step.raised) or self.words[self.ours + BUSY]
        return self._is_live and bool(late)

    @property
    def _is_live(self) -> bool:
        """One that its peer could not open takes no part in the plan's steps."""
        return self.has_peer and not self._released

    def _is_behind(self, counter: int, step: int) -> bool:
        """A counter may also be far ahead, where the other end has released its stream."""
        return (int(self.words[counter]) - step) % 2**32 >= 2**31

    def is_deserted(self) -> bool:
        return bool(self.words[self.theirs + STATE]) and self.is_waiting()

    def release(self) -> None:
        self.end(BROKEN * self.is_owing())
        self._released = True
        # These let the stream go on, so they must not overtake the state, as they could on Arm.
        for word in self.theirs, EMPTY if self._sending else FULL:
            Step.publish(self.address(word + 1), 1)
        # For waits of 32 bits, far enough ahead for all that is queued.
        Step.publish(self.address(self.theirs), (self._step.awaited + 2**30) % 2**32)

    def leave(self) -> None:
        self.end(BROKEN if self.is_owing() else CLOSED)

    def tidy(self) -> bool:
        if self.in_use:
            return False
        if self._locked:
            self._locked = False
            self.gpu.unlock(self.segment.address)
            self.slots = None if self._sending else self.slots
            self.end(CLOSED | UNMAPPED)
        return (
            self._sending or not self.has_peer or bool(self.words[self.theirs + STATE] & UNMAPPED)
        )


class Use:
    """Lasts as long as the plan, its queued work or its graphs need a link."""

    def __init__(self, link: DeviceLink) -> None:
        self.link = link
        weakref.finalize(self, setattr, link, "in_use", False).atexit = False
        watch(link)


class Ipc(Transport):
    name = "ipc"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self._step = setting.step
        into, out = ([(e,) for e in edges if e.sending == sending] for sending in (False, True))
        opened = connect(into, out, setting, self._offer, self._accept)
        uses = {edge: use for (edge,), use in opened.items()}
        super().__init__(list(uses), setting)
        setting.memory.extend(uses.values())
        self._links: dict[Any, list[tuple[DeviceLink, bool]]] = defaultdict(list)
        for edge, use in uses.items():
            assert use.link.slots
            edge.buffer = setting.lasting(use.link.slots)
            edge.stride, edge.queued = _stride(edge), True
            use.link.has_peer = True
            self._links[edge.device].append((use.link, edge.sending))

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.needs("cuda") if edge.on_node else "the peer is on another node"

    def _offer(self, edges: Edges) -> tuple[Use, tuple[Handle, Allocation, int], object]:
        (edge,) = edges
        offer, slots = Offer(mmap.PAGESIZE), edge.device.scratch(SLOTS * _stride(edge))
        if (allocation := edge.device.export(slots.address)) is None:
            raise BufferError("CUDA gives no handle for it")
        link = DeviceLink(offer.segment, edge, slots, self._step)
        link.words[EMPTY] = 1
        return Use(link), (offer.handle, allocation, slots.address - allocation.base), offer

    def _accept(self, edges: Edges, letter: tuple[Handle, Allocation, int]) -> Use:
        (edge,), (handle, allocation, offset) = edges, letter
        segment, base = attach(handle), edge.device.attach(allocation)
        if base is None:
            raise BufferError(f"{edge.device} cannot map the peer's device memory")
        return Use(DeviceLink(segment, edge, base + offset, self._step))

    def before(self) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, out, _ in self._by_device():
            busy = [link.address(link.ours + BUSY) for link in links]
            empty = timeline.awaiting(_words(out, EMPTY), [1] * len(out))
            actions.append(Signal(timeline, [], [timeline.writing(busy, [1] * len(busy)), empty]))
        return actions

    def packed(self, stage: int) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, out, _ in [] if stage else self._by_device():
            counters = timeline.writing([link.address(link.ours) for link in links])
            flags = timeline.writing(_words(out, EMPTY, FULL), [0, 1] * len(out))
            actions.append(Signal(timeline, [counters], [flags], raises=True))
        return actions

    def arriving(self, stage: int) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, _, into in [] if stage else self._by_device():
            counters = timeline.awaiting([link.address(link.theirs) for link in links])
            full = timeline.awaiting(_words(into, FULL), [1] * len(into))
            actions.append(awaiting([*links], by_stream=True))
            actions.append(Signal(timeline, [counters], [full]))
        return actions

    def after(self) -> list[Action]:
        actions: list[Action] = []
        for timeline, links, _, into in self._by_device():
            words = _words(into, FULL, EMPTY) + [link.address(link.ours + BUSY) for link in links]
            values = [0, 1] * len(into) + [0] * len(links)
            actions.append(Signal(timeline, [], [timeline.writing(words, values)]))
        return actions

    def cancel(self) -> None:
        for _, links, _, _ in self._by_device():
            for link in links:
                link.end(BROKEN)
                link.release()

    def _by_device(self) -> list[tuple[Any, list[DeviceLink], list[DeviceLink], list[DeviceLink]]]:
        """Each timeline, with its links: all, the outgoing and the incoming."""
        return [
            (
                self.setting.timelines[device],
                [link for link, _ in links],
                [link for link, sending in links if sending],
                [link for link, sending in links if not sending],
            )
            for device, links in self._links.items()
        ]


def _stride(edge: Edge) -> int:
    return padded(edge.nbytes, SLOT_ALIGNMENT)


def _words(links: list[DeviceLink], *words: int) -> list[int]:
    return [link.address(word) for link in links for word in words]
