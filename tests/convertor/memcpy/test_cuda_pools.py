"""A GPU's pools give their memory back."""

import numpy as np
import pytest

import convertor
from convertor.memcpy import gpus
from tests.support.places import needs_cuda, needs_gpu

pytestmark = needs_gpu
LARGE = 1 << 28


@pytest.fixture
def blocks(cupy):
    """With pools that take each lease for the end of a long time."""
    blocks = gpus.current().blocks
    for pool in blocks.scratch, blocks.pinned:
        pool.clear()
        pool.idle_seconds, usual = 0, pool.idle_seconds
    yield blocks
    blocks.scratch.idle_seconds = blocks.pinned.idle_seconds = usual


def idle(blocks):
    return blocks._large.n_free_blocks(), blocks._host.n_free_blocks()


def test_large_blocks_are_kept_only_while_they_are_in_use(blocks):
    for _ in range(3):
        blocks.scratch.lease(512)
    for pool, place in (blocks.scratch, 0), (blocks.pinned, 1):
        for _ in range(3):
            pool.lease(LARGE)
        pool.lease(512)
        assert idle(blocks)[place] == 1
        pool.lease(512), pool.lease(512)
        assert idle(blocks) == (0, 0)


@needs_cuda
def test_nothing_is_freed_while_a_ring_is_open(blocks):
    with convertor.Ring("u1"):
        for size in LARGE, 512, 512, 512:
            blocks.scratch.lease(size)
        assert idle(blocks)[0] == 1
    blocks.scratch.lease(512)
    assert idle(blocks)[0] == 0


def test_an_allocation_of_the_program_that_fails_gets_the_idle_memory(cupy):
    array = cupy.zeros(LARGE, "u1")
    convertor.copy(array[1:], array[:-1])  # through a temporary
    cupy.cuda.Device().synchronize()
    assert gpus.current().blocks._large.total_bytes() >= LARGE
    with pytest.raises(MemoryError):
        cupy.empty(1 << 45, np.uint8)
    assert gpus.current().blocks._large.total_bytes() == 0


@needs_cuda
def test_peers_are_given_whole_pages(blocks):
    leases = [blocks.scratch.lease(size) for size in [1, 600, 70_000, 1 << 20, 3 << 20] * 4]
    assert all(gpus.current().export(each.address).nbytes % (2 << 20) == 0 for each in leases)
