"""All of a call's send is read before its receive is written."""

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.transports.ranks.on_blocks import forms
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE


def numbered(rank, *shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape) + 10**7 * rank


def swaps(comm):
    yield lambda send, receive: comm.Sendrecv(send, NEXT, 0, receive, PREVIOUS)
    if MPI.Get_version() >= (4, 0):
        yield lambda send, receive: comm.Isendrecv(send, NEXT, 0, receive, PREVIOUS, 0).Wait()


@pytest.mark.parametrize(
    "message",
    [
        lambda rows: rows[:, 1:],  # long runs, which Open MPI is given as they lie
        lambda rows: rows,
        memoryview,
        lambda rows: [rows, MPI.DOUBLE],
    ],
    ids=["view", "contiguous", "buffer", "list"],
)
@pytest.mark.parametrize("shape", [(4, 3), (400, 513)])
def test_a_swap_within_one_array(comm, shape, message):
    shift = shape[0] // 4
    for swap in swaps(comm):
        u = numbered(RANK, *shape)
        swap(message(u[:-shift]), message(u[shift:]))
        assert np.array_equal(u[shift:, 1:], numbered(PREVIOUS, *shape)[:-shift, 1:])


def test_collectives_within_one_array(comm):
    n = 20_000
    blocks = [numbered(rank, SIZE + 1, n) for rank in range(SIZE)]
    wanted = np.array([each[RANK] for each in blocks])
    counts, places = [n] * SIZE, n * np.arange(SIZE)
    for name, send, receive in (
        ("Alltoall", lambda u: u[:-1], lambda u: u[1:]),
        ("Alltoallv", lambda u: [u, (counts, places)], lambda u: [u, (counts, places + n)]),
    ):
        for call in forms(comm, name):
            u = blocks[RANK].copy()
            call(send(u), receive(u))
            assert np.array_equal(u[1:], wanted)
    for call in forms(comm, "Allreduce"):
        u = blocks[RANK].copy()
        call(u[:-1], u[1:])
        assert np.array_equal(u[1:], sum(blocks)[:-1])


def test_blocks_of_one_array_that_do_not_meet_are_not_staged(wrapped):
    u, counts, places = numbered(RANK, SIZE, 2), [1] * SIZE, 2 * np.arange(SIZE)
    request = wrapped.Ialltoallv([u, (counts, places)], [u, (counts, places + 1)])
    assert isinstance(request, MPI.Request)
    transports.Request.Waitall([request])
    assert u[:, 1].tolist() == [numbered(rank, SIZE, 2)[RANK, 0] for rank in range(SIZE)]
