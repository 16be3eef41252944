"""A blocking collective whose checks are remembered acts as one that is checked afresh."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import strategies as st
from mpi4py import MPI

import transports
from tests.support.patterns import seeds, together
from tests.transports.ranks.on_messages import RANK, SIZE


@pytest.fixture
def comm(plain):
    return transports.wrap(plain)


def view(rng, length, dtype):
    """One of a few layouts, somewhere in a new array."""
    start, step = rng.integers(3), rng.choice([1, 2, -2])
    return rng.integers(99, size=3 + 2 * length).astype(dtype)[start:][::step][:length]


@together(20, seed=seeds, dtype=st.sampled_from(["f8", "i4", "u1"]))
def test_calls_that_differ_a_little_or_not_at_all(seed, dtype):
    plain = MPI.COMM_WORLD
    comm, agreed, own = transports.wrap(plain), *map(np.random.default_rng, (seed, [seed, RANK]))
    for _ in range(60):
        counts = agreed.integers(1, 3, SIZE)
        kind, root, op = agreed.integers(5), int(agreed.integers(2)) % SIZE, agreed.integers(2)
        a, b = view(own, 2 * SIZE, dtype), view(own, 2 * SIZE, dtype)
        x, y, untouched = a.copy(), b.copy(), b.base.copy()
        given = counts if own.integers(2) else counts.tolist()
        for each, sent, received in (comm, a, b), (plain, x, y):
            if kind == 0:
                each.Alltoall(sent, received)
            elif kind == 1:
                each.Reduce(sent, received, op=[MPI.SUM, MPI.MAX][op], root=root)
            elif kind == 2:
                each.Bcast(received, root)
            elif kind == 3 or each is plain:
                each.Allgatherv(sent[: counts[RANK]], [received, given, None, None][: 2 + 2 * op])
            else:
                each.Allgatherv(sent[: counts[RANK]], np.split(received, counts.cumsum())[:-1])
        assert np.array_equal(b, y) and np.array_equal(a, x)
        assert (b.base != untouched).sum() <= len(b)


def test_a_view_for_each_rank_may_lie_anywhere(comm):
    u = np.zeros((3 * SIZE, 2, 2))
    for turn in 0, 0, 1, 2, 1, 0:
        rows = [u[turn + rank * (1 + turn % 2), :, 0] for rank in range(SIZE)]
        u[:] = -1
        comm.Allgatherv(np.full(2, RANK, float), rows)
        assert [each[1] for each in rows] == [*range(SIZE)] and (u >= 0).sum() == 2 * SIZE


def test_the_sides_may_come_to_overlap(comm):
    u = np.zeros(4 * SIZE)
    for start in 2 * SIZE, 2 * SIZE, 1, 2 * SIZE, 1:
        u[:] = RANK
        comm.Alltoall(u[: 2 * SIZE], received := u[start : start + 2 * SIZE])
        assert received.tolist() == np.arange(SIZE).repeat(2).tolist()


def test_a_read_only_array_is_still_refused(comm):
    a, b = np.ones((2, 4, 2))[..., 0]
    comm.Allreduce(a, b)
    b.flags.writeable = False
    with pytest.raises(BufferError, match="read-only"):
        comm.Allreduce(a, b)


def test_no_array_is_kept(comm):
    arrays = [np.ones((SIZE, 2)) for _ in range(2)]
    comm.Alltoallv(arrays[0][:, 0], [row[:1] for row in arrays[1]] if SIZE > 2 else arrays[1][:, 0])
    references = [weakref.ref(each) for each in arrays]
    del arrays
    gc.collect()
    assert not any(each() is not None for each in references)
