"""Memory from which plans and `connect` lease. It grows by chunks, which a peer maps only once."""

cimport cython
from cpython.time cimport monotonic
from libc.math cimport INFINITY

from convertor.memory.pointer cimport Pointer, new_pointer

from .pending cimport Work, add, sweep

import threading
from abc import ABC, abstractmethod

from . import pending
from .keepers import Keeper, keepers
from .ranges import FreeRanges, rounded_up

LARGE_BYTES = 16 << 20  # a lease of this size has a chunk of its own
IDLE_BYTES = 64 << 20  # that may stay idle while the heap takes more memory


class Chunk(ABC):
    """Memory that a peer maps in one piece. It begins at the pointer `first`."""

    def __init__(self, nbytes):
        self.nbytes = nbytes
        self.free = FreeRanges(nbytes)
        self.is_for_one = False  # it serves one large lease at a time

    @abstractmethod
    def handle(self, offset):
        """What a peer needs to map a byte of it."""

    def commit(self, offset, nbytes):
        """Make sure that some of its bytes have memory."""

    def release(self, offset, nbytes):
        """Give back the memory of some of its bytes, if they have any of their own."""

    @abstractmethod
    def close(self):
        """Give back all of it, or say that it has to stay for now. It has no lease."""


@cython.final
cdef class Block(Work):
    """A part of a chunk. As pending work, it is on its way back to its heap."""

    cdef readonly object chunk, offset, nbytes
    cdef object heap  # while it is leased
    cdef double idle_since  # when it was last needed
    cdef bint is_committed  # all of it has memory

    def __init__(self, chunk, offset, nbytes):
        self.chunk, self.offset, self.nbytes = chunk, offset, nbytes
        self.is_local = True

    cpdef bint advance(self) except -1:
        if (heap := self.heap) is None:  # a signal handler's exception has cut the last attempt short
            return True
        if not heap.lock.acquire(False):
            return False
        try:
            self.heap = None
            heap.take_back(self)
        finally:
            heap.lock.release()
        return True


@cython.final
cdef class Lease:
    """The owner of the pointers into a block, which returns to its heap when the last one goes.

    Whoever has told a peer its `handle` must keep a pointer until that peer has finished with it.
    """

    cdef readonly Block block

    @property
    def handle(self):
        return self.block.chunk.handle(self.block.offset)

    def mark_idle(self, double since):
        """Say when it was last needed. With `-math.inf`, it is not kept for another lease."""
        self.block.idle_since = since

    def __del__(self):
        add(self.block)


class Heap(Keeper):
    """Leases of whole `grain`s, from chunks of `first_bytes` or more that `new_chunk` makes.

    A returned block keeps its memory for a while, since fresh pages cost more than several steps.
    """

    def __init__(self, new_chunk, grain, first_bytes):
        self.lock = threading.Lock()
        self.chunks = []
        self._new_chunk, self._grain, self._first_bytes = new_chunk, grain, first_bytes
        self._idle = {}  # lists of blocks, by size
        keepers.append(self)

    def lease(self, nbytes, is_committed=True):
        """Memory with any contents, whose owner is a `Lease`. It may raise `OSError` too.

        If it is not committed, its users must commit each part before they touch it.
        """
        cdef Block block
        nbytes = rounded_up(nbytes, self._grain)
        sweep(nbytes >= LARGE_BYTES)
        try:
            block = self._block(nbytes, is_committed)
        except (MemoryError, OSError):
            pending.give_back_idle_memory()
            block = self._block(nbytes, is_committed)
        cdef Lease lease = Lease.__new__(Lease)
        lease.block, block.heap, block.idle_since = block, self, INFINITY
        cdef Pointer first = block.chunk.first
        return new_pointer(lease, first.address + block.offset, first.device, False, first.producer)

    def _block(self, nbytes, is_committed):
        cdef Block block
        with self.lock:
            if not is_committed:
                return self._free_block(nbytes)
            if fitting := [size for size in self._idle if nbytes <= size <= 2 * nbytes]:
                block = self._idle[min(fitting)].pop()
                if not self._idle[block.nbytes]:
                    del self._idle[block.nbytes]
                return block
            if sum(size * len(blocks) for size, blocks in self._idle.items()) > IDLE_BYTES:
                self._release_idle(INFINITY)
            block = self._free_block(nbytes)
            try:
                block.chunk.commit(block.offset, nbytes)
            except BaseException:
                self._release(block)
                self._close_unused()
                raise
            block.is_committed = True
            return block

    def _free_block(self, nbytes):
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

    def take_back(self, Block block):
        """The caller has the `lock`."""
        block.idle_since = min(block.idle_since, monotonic())
        if block.is_committed and block.idle_since > monotonic() - pending.IDLE_SECONDS:
            self._idle.setdefault(block.nbytes, []).append(block)
        else:
            self._release(block)

    def trim(self, cutoff):
        if not self.lock.acquire(blocking=False):
            return False
        try:
            self._release_idle(cutoff)
            return self._close_unused()
        finally:
            self.lock.release()

    def _release_idle(self, cutoff):
        idle, self._idle = self._idle, {}
        for size, blocks in idle.items():
            for block in blocks:
                if (<Block>block).idle_since > cutoff:
                    self._idle.setdefault(size, []).append(block)
                else:
                    self._release(block)

    def _release(self, block):
        block.chunk.release(block.offset, block.nbytes)
        block.chunk.free.give(block.offset, block.nbytes)
        if block.chunk.is_for_one:
            pending.trim_soon()

    def _close_unused(self):
        """Whether all chunks without a lease have gone."""
        are_closed = True
        for chunk in [each for each in self.chunks if each.free.is_all_free]:
            self.chunks.remove(chunk)  # first, so that no exception leaves a closed one in use
            if not chunk.close():
                self.chunks.append(chunk)
                are_closed = False
        return are_closed
