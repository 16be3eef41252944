"""Shared memory on a node, in slots that each rank fills for its own sends."""

from collections import deque
from itertools import islice
from time import perf_counter
from typing import Any

from mpi4py import MPI

from convertor.memory import Pointer
from convertor.piecewise import Piecewise

# Smaller slots slow down fft-pencil, and larger ones leave face-x too little overlap.
SLOT_BYTES, RING_SLOTS = 256 << 10, 8
SLOTS = 64
FLAG_BYTES = 128  # so that no two flags share a pair of cache lines
TRIAL_PERIOD = 32  # in fragments. The first of fft-pencil mislead, since their slots are cold.


class Slot:
    """The sender alone marks it full, and then the receiver alone marks it empty."""

    def __init__(self, window: MPI.Win, memory: Any, number: int) -> None:
        self.number, self._fence = number, window.Sync
        self._flag = memoryview(memory)[number * FLAG_BYTES :][:1]
        begin = memory.address + SLOTS * FLAG_BYTES
        self.pointer = Pointer(window, begin + -begin % 64 + number * SLOT_BYTES)

    def is_marked(self, full: bool) -> bool:
        if self._flag[0] != full:
            return False
        self._fence()
        return True

    def mark(self, full: bool) -> None:
        self._fence()
        self._flag[0] = full


class Filler:
    """Packs into slots for one peer: through the cache if that shares it, and else past it.

    On face-y the wrong way takes twice as long. Ranks move between cores, so it keeps trying.
    """

    def __init__(self) -> None:
        self._uncached, self._paces = False, [0.0] * 3

    def fill(self, slot: Slot, source: Piecewise, number: int, position: int, nbytes: int) -> None:
        turn, begin = number % TRIAL_PERIOD, perf_counter()
        source.start(slot.pointer, position, nbytes, self._uncached != (turn == 1)).wait()
        slot.mark(True)
        if turn < 3:
            self._paces[turn] = (perf_counter() - begin) / nbytes
            before, trial, after = self._paces
            self._uncached ^= turn == 2 and trial < 0.9 * min(before, after)


class Slots:
    """Making it is collective. MPI unlinks the window's file at once, so a crash leaves none."""

    def __init__(self, node: MPI.Intracomm) -> None:
        info = MPI.Info.Create({"alloc_shared_noncontig": "true"})  # each near its own rank
        nbytes = SLOTS * (FLAG_BYTES + SLOT_BYTES) + 64
        self._window = MPI.Win.Allocate_shared(nbytes, 1, info, node)
        info.Free()
        self._window.Lock_all(MPI.MODE_NOCHECK)
        self._known: dict[int, list[Slot]] = {}
        self._idle = deque(self.of(node.rank))
        for slot in self._idle:
            slot.mark(False)
        node.Barrier()

    def close(self) -> None:
        """It is collective."""
        self._window.Unlock_all()
        self._window.Free()

    def of(self, rank: int) -> list[Slot]:
        if rank not in self._known:
            memory, _ = self._window.Shared_query(rank)
            self._known[rank] = [Slot(self._window, memory, number) for number in range(SLOTS)]
        return self._known[rank]

    def claim(self, fragments: int) -> list[Slot]:
        """A ring for so many fragments, or none if messages that wait for a receive hold all."""
        empty = (slot for slot in self._idle if slot.is_marked(False))
        ring = list(islice(empty, min(fragments, RING_SLOTS)))
        for slot in ring:
            self._idle.remove(slot)
        return ring

    def release(self, ring: list[Slot]) -> None:
        """Its last fragments may still be waiting in it. It is the next to be used, while warm."""
        self._idle.extendleft(reversed(ring))
