import weakref

import numpy as np
import pytest

from convertor.memory.pool import Pool


class Memory:
    """Room for so many blocks."""

    def __init__(self, room=100):
        self.room, self.blocks = room, weakref.WeakValueDictionary()

    def allocate(self, nbytes):
        if len(self.blocks) >= self.room:
            raise MemoryError
        block = np.empty(nbytes, "u1")
        self.blocks[id(block)] = block
        return block, block.ctypes.data

    def sizes(self):
        return sorted(map(len, self.blocks.values()))


def test_blocks_that_stay_idle_are_given_back():
    memory = Memory()
    pool = Pool(memory.allocate)
    [pool.lease(size) for size in (4096, 4096, 1024, 1024)]
    assert memory.sizes() == [1024, 1024, 4096, 4096]
    pool.idle_seconds = 0
    for _ in range(3):
        pool.lease(1024)
    assert memory.sizes() == [1024]


def test_all_pools_give_back_their_idle_blocks_when_an_allocation_fails():
    memory = Memory(room=3)
    first, second = Pool(memory.allocate), Pool(memory.allocate)
    held = [first.lease(512)]
    first.lease(1024), second.lease(2048)
    held += [second.lease(4096), second.lease(8192)]
    assert memory.sizes() == [512, 4096, 8192]
    with pytest.raises(MemoryError):
        first.lease(512)


def test_a_pool_in_use_trims_the_others():
    memory = Memory()
    busy, forgotten = Pool(Memory().allocate), Pool(memory.allocate)
    forgotten.lease(512)
    busy.idle_seconds = forgotten.idle_seconds = 0
    busy.lease(512), busy.lease(512)
    assert not memory.sizes()


def test_the_cache_behind_a_pool_is_released_once_its_largest_blocks_are_out_of_use():
    released = []
    pool = Pool(Memory().allocate, largest=10, release=lambda: not released.append(None))
    pool.lease(1 << 20)
    pool.idle_seconds, counts = 0, []
    for size in 1 << 20, 1 << 12, 1 << 12, 1 << 12, 1 << 12:
        pool.lease(size)
        counts.append(len(released))
    assert counts == [0, 0, 1, 1, 1]
