"""Memory from which plans and `connect` lease. It grows by chunks, which a peer maps only once."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from convertor.memory.pointer import Pointer

from . import pending
from .keepers import Keeper, keepers
from .ranges import FreeRanges, rounded_up

LARGE_BYTES = 16 << 20  # a lease of this size has a chunk of its own
IDLE_BYTES = 64 << 20  # that may stay idle while the heap takes more memory


class Chunk(ABC):
    """Memory that a peer maps in one piece."""

    first: Pointer

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.free = FreeRanges(nbytes)
        self.is_for_one = False  # it serves one large lease at a time

    @abstractmethod
    def handle(self, offset: int) -> Any:
        """What a peer needs to map a byte of it."""

    def commit(self, offset: int, nbytes: int) -> None:  # noqa: B027
        """Make sure that some of its bytes have memory."""

    def release(self, offset: int, nbytes: int) -> None:  # noqa: B027
        """Give back the memory of some of its bytes, if they have any of their own."""

    @abstractmethod
    def close(self) -> bool:
        """Give back all of it, or say that it has to stay for now. It has no lease."""


class Block(NamedTuple):
    """A part of a chunk."""

    chunk: Chunk
    offset: int
    nbytes: int


class Lease:
    """The owner of the pointers into a block, which returns to its heap when the last one goes.

    Whoever has told a peer its `handle` must keep a pointer until that peer has finished with it.
    """

    def __init__(self, heap: Heap, block: Block) -> None:
        self.block = block
        self._return = Return(heap, block)

    @property
    def handle(self) -> Any:
        return self.block.chunk.handle(self.block.offset)

    def mark_idle(self, since: float) -> None:
        """Say when it was last needed. With `-math.inf`, it is not kept for another lease."""
        self._return.idle_since = since

    def __del__(self, add: Callable[[pending.Work], None] = pending.add) -> None:
        add(self._return)


class Return(pending.Work):
    """A block on its way back to its heap."""

    def __init__(self, heap: Heap, block: Block) -> None:
        self.is_local = True
        self.idle_since = math.inf  # or else from its return on
        self._heap = heap
        self._blocks = [block]

    def advance(self) -> bool:
        if not self._heap.lock.acquire(blocking=False):
            return False
        try:
            if self._blocks:  # or a signal handler's exception has cut the last attempt short
                self._heap.take_back(self._blocks.pop(), min(self.idle_since, time.monotonic()))
        finally:
            self._heap.lock.release()
        return True


class Heap(Keeper):
    """Leases of whole `grain`s, from chunks of `first_bytes` or more that `new_chunk` makes.

    A returned block keeps its memory for a while, since fresh pages cost more than several steps.
    """

    def __init__(self, new_chunk: Callable[[int], Chunk], grain: int, first_bytes: int) -> None:
        self.lock = threading.Lock()
        self.chunks: list[Chunk] = []
        self._new_chunk, self._grain, self._first_bytes = new_chunk, grain, first_bytes
        self._idle: dict[int, list[tuple[float, Block]]] = {}  # by size, with when they became so
        keepers.append(self)

    def lease(self, nbytes: int) -> Pointer:
        """Memory with any contents, whose owner is a `Lease`. It may raise `OSError` too."""
        nbytes = rounded_up(nbytes, self._grain)
        pending.sweep(thorough=nbytes >= LARGE_BYTES)
        try:
            block = self._block(nbytes)
        except (MemoryError, OSError):
            pending.give_back_idle_memory()
            block = self._block(nbytes)
        first = block.chunk.first
        address = first.address + block.offset
        return Pointer(Lease(self, block), address, first.device, False, first.producer)

    def _block(self, nbytes: int) -> Block:
        with self.lock:
            if fitting := [size for size in self._idle if nbytes <= size <= 2 * nbytes]:
                _, block = self._idle[min(fitting)].pop()
                if not self._idle[block.nbytes]:
                    del self._idle[block.nbytes]
                return block
            if sum(size * len(blocks) for size, blocks in self._idle.items()) > IDLE_BYTES:
                self._release_idle(math.inf)
            block = self._free_block(nbytes)
            try:
                block.chunk.commit(block.offset, nbytes)
            except BaseException:
                self._release(block)
                self._close_unused()
                raise
            return block

    def _free_block(self, nbytes: int) -> Block:
        is_large = nbytes >= LARGE_BYTES
        for chunk in self.chunks:
            suits = chunk.is_for_one == is_large and not (is_large and chunk.nbytes > 2 * nbytes)
            if suits and (offset := chunk.free.take(nbytes)) is not None:
                return Block(chunk, offset, nbytes)
        # Each chunk for small leases doubles their room, so that the chunks stay few.
        room = sum(chunk.nbytes for chunk in self.chunks if not chunk.is_for_one)
        chunk = self._new_chunk(nbytes if is_large else max(nbytes, self._first_bytes, room))
        chunk.is_for_one = is_large
        chunk.free.take(nbytes)
        self.chunks.append(chunk)
        return Block(chunk, 0, nbytes)

    def take_back(self, block: Block, idle_since: float) -> None:
        """The caller has the `lock`."""
        if idle_since > time.monotonic() - pending.IDLE_SECONDS:
            self._idle.setdefault(block.nbytes, []).append((idle_since, block))
        else:
            self._release(block)

    def trim(self, cutoff: float) -> bool:
        if not self.lock.acquire(blocking=False):
            return False
        try:
            self._release_idle(cutoff)
            return self._close_unused()
        finally:
            self.lock.release()

    def _release_idle(self, cutoff: float) -> None:
        idle, self._idle = self._idle, {}
        for size, blocks in idle.items():
            for since, block in blocks:
                if since > cutoff:
                    self._idle.setdefault(size, []).append((since, block))
                else:
                    self._release(block)

    def _release(self, block: Block) -> None:
        block.chunk.release(block.offset, block.nbytes)
        block.chunk.free.give(block.offset, block.nbytes)
        if block.chunk.is_for_one:
            pending.trim_soon()

    def _close_unused(self) -> bool:
        """Whether all chunks without a lease have gone."""
        are_closed = True
        for chunk in [each for each in self.chunks if each.free.is_all_free]:
            self.chunks.remove(chunk)  # first, so that no exception leaves a closed one in use
            if not chunk.close():
                self.chunks.append(chunk)
                are_closed = False
        return are_closed
