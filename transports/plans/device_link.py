"""A link whose flags a GPU's streams raise and await, and what becomes of those streams at exit.

Each counter and flag is awaited with the word above it, which only the host sets, to end the waits
for good. A store to the flag itself would not do, since the peer's stream may yet overwrite it.
"""

from __future__ import annotations

from convertor.memory.pointer import Pointer
from convertor.tables import Step

from ..node.keepers import keepers
from ..node.waiting import load, store
from .counters import BROKEN, CLOSED, LEFT, ends_before
from .graph import Edge
from .link import END_WORDS, Link, Links

BUSY = 3  # of each end: a captured step has begun, and not ended
EMPTY, FULL = 2 * END_WORDS, 3 * END_WORDS  # of the captured steps' slot


class DeviceLinks(Links["DeviceLink"]):
    def holds_stream(self) -> bool:
        return any(link.awaits_peer() for link in self.links.copy())

    def is_needed_by_peer(self) -> bool:
        links = self.links.copy()
        is_stuck = any(link.peer_has_left() for link in links)
        return not is_stuck and any(link.peer_needs_our_stream() for link in links)

    def give_up(self) -> None:
        # All peers are told first, since one release lets a stream send to the others.
        for link in self.links.copy():
            link.end(BROKEN if link.peer_needs_our_stream() else CLOSED)
        for link in self.links.copy():
            if link.awaits_peer():
                link.release()


class DeviceLink(Link):
    """Its memory is the flags and the slots. The receiver is the owner."""

    keeper = DeviceLinks()

    def __init__(self, memory: list[Pointer], edge: Edge, step: Step, on_device: int) -> None:
        super().__init__(memory, edge, is_owner=not edge.sending)
        self._on_device = on_device  # the address of the flags there
        self._step = step
        self._is_released = False
        if self.is_owner:
            store(self.address(EMPTY), 1)

    def on_device(self, word: int) -> int:
        return self._on_device + 4 * word

    def awaits_peer(self) -> bool:
        """Whether our stream has a wait queued that the peer has not yet answered."""
        return self._is_behind(self.theirs, self._step.awaited)

    def peer_needs_our_stream(self) -> bool:
        return self._is_behind(self.ours, self._step.raised)

    def peer_has_left(self) -> bool:
        """Whether our stream waits for a peer that will never come."""
        step = self._step
        return self.awaits_peer() and ends_before(self.address(self.theirs), step, step.awaited)

    def _is_behind(self, counter: int, step: int) -> bool:
        if not self.is_in_plan or self._is_released or self.state & LEFT:
            return False
        if load(self.address(self.ours + BUSY)):
            return True
        # A counter may also be far ahead, where the other end has released its stream.
        return (load(self.address(counter)) - step) % 2**32 >= 2**31

    def release(self) -> None:
        """Let our stream go on, without the peer's bytes."""
        self.end(BROKEN * self.peer_needs_our_stream())
        self._is_released = True
        # These let the stream go on, so they must not overtake the state, as they could on Arm.
        for word in self.theirs, FULL if self.is_owner else EMPTY:
            store(self.address(word + 1), 1)
        # A counter that is about to wrap around is awaited with 32 bits.
        store(self.address(self.theirs), (self._step.awaited + 2**30) % 2**32)


keepers.append(DeviceLink.keeper)
