"""Moves between memories that cannot reach each other, through a ring of pinned slots.

Each fragment takes two legs, from its source into a slot and from the slot to its target. Other
modules carry out the legs, and the legs of neighbouring fragments overlap.
"""

from collections import defaultdict, deque

from datatypes.layout import Layout, Run

from ..memory import Device, Pointer
from .module import DONE, Completion, Module, Move

SLOTS = 4
SLOT_BYTES = 8 << 20
# A message is cut finer than the slots to fill the ring twice, down to fragments of this size.
SMALLEST_FRAGMENT = 512 << 10


class Staged(Module):
    name = "staged"
    priority = 10

    def __init__(self) -> None:
        # A move takes a ring for itself, so there are as many as have ever run at once.
        self._idle_rings: dict[Device, deque[Pointer]] = defaultdict(deque)

    def refusal(self, move: Move) -> str | None:
        return "it needs device memory on one side" if move.on_host else None

    def start(self, move: Move) -> Completion:
        # As a window of the whole buffer, so that the host knows whether it outgrows the cache.
        return self.copy(move, Run(move.nbytes))

    def copy(self, move: Move, source: Layout) -> Completion:
        """Returns when the move is complete, since the host takes part in every step."""
        # OpenCL copies to and from any host memory, but CUDA's kernels need their own.
        device = max(filter(None, (move.user.device, move.packed.device)), key=lambda d: d.flat)
        try:
            ring = self._idle_rings[device].pop()
        except IndexError:
            ring = device.pinned(SLOTS * SLOT_BYTES)
        self._pump(move, source, ring)
        self._idle_rings[device].append(ring)  # not after an error: a leg may still be using it
        return DONE

    def describe(self, move: Move) -> str:
        length = _fragment_length(move.nbytes)
        return f"{-(-move.nbytes // length)} fragment(s) through a ring of {SLOTS} pinned slots"

    def _pump(self, move: Move, other: Layout, ring: Pointer) -> None:
        length = _fragment_length(move.nbytes)
        count = -(-move.nbytes // length)
        # Where a device fills the slots, it runs ahead of the draining. The host fills at once.
        source = move.user if move.packing else move.packed
        lead = 0 if source.device is None else SLOTS - 1

        slots = [DONE] * SLOTS  # the leg that each was last used for
        drains: deque[Move] = deque()
        for step in range(count + lead):
            if step < count:
                slot = ring + step % SLOTS * SLOT_BYTES
                fill, drain = move.legs(other, step * length, length, slot)
                self._follow(slots, step, fill)
                drains.append(drain)
            if step >= lead:
                self._follow(slots, step - lead, drains.popleft())
        for leg in slots:
            leg.wait()

    def _follow(self, slots: list[Completion], fragment: int, leg: Move) -> None:
        from .selection import select  # which lists this module

        slots[fragment % SLOTS].wait()
        module = select(leg)
        if module is self:
            raise BufferError(f"{leg.user.place} and {leg.packed.place} cannot share pinned memory")
        slots[fragment % SLOTS] = module.start(leg)


def _fragment_length(nbytes: int) -> int:
    pieces = nbytes // (2 * SLOTS * SMALLEST_FRAGMENT)
    return min(SLOT_BYTES, max(1, pieces) * SMALLEST_FRAGMENT)
