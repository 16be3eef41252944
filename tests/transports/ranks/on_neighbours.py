"""Block `side` of a sender belongs in block `side ^ 1` of its neighbour, on any periodic grid."""

import numpy as np
import pytest
from mpi4py import MPI

from tests.support.places import get
from tests.transports.ranks.on_blocks import forms, spaced
from tests.transports.ranks.on_messages import RANK, SIZE, everywhere

GRIDS = {"n": [SIZE], "1xn": [1, SIZE], "nx2": [SIZE // 2, 2], "2x1xn": [2, 1, SIZE // 2]}
on_grids = pytest.mark.parametrize("cart", GRIDS.values(), ids=GRIDS, indirect=True)


@pytest.fixture
def cart(comm, request):
    cart = comm.Create_cart(request.param, [True] * len(request.param))
    yield cart
    cart.Free()


def blocks(cart):
    """Those that this rank sends and those that it must receive, two numbers for each side."""
    sides = range(2 * cart.ndim)
    sent = [[100 * RANK + side] * 2 for side in sides]
    wanted = [[100 * cart.inedges[side] + (side ^ 1)] * 2 for side in sides]
    return np.array(sent, float), np.array(wanted, float)


def pairs(array):
    return [2] * len(array), list(range(0, array.size, 2))


MESSAGES = [
    ("", lambda a: a),
    ("", lambda a: [a, 2, MPI.DOUBLE]),
    ("v", lambda a: a),
    ("v", lambda a: [a, pairs(a), "d"]),
    ("w", lambda a: [a, pairs(a)[0], [8 * at for at in pairs(a)[1]], [MPI.DOUBLE] * len(a)]),
]


@on_grids
@pytest.mark.parametrize(("form", "message"), MESSAGES)
def test_contiguous_blocks(cart, form, message):
    sent, wanted = blocks(cart)
    for exchange in forms(cart, f"Neighbor_alltoall{form}"):
        exchange(message(sent), message(got := np.zeros_like(sent)))
        assert got.tolist() == wanted.tolist()


@on_grids
@everywhere
@pytest.mark.parametrize("form", ["", "v", "w"])
def test_views(cart, place, form):
    sent, wanted = blocks(cart)
    for exchange in forms(cart, f"Neighbor_alltoall{form}"):
        views = spaced(sent, place), spaced(0 * sent, place)
        exchange(*([view[i] for i in range(len(sent))] if form else view for view in views))
        assert get(views[1]).tolist() == wanted.tolist()


@on_grids
def test_blocks_of_different_lengths(cart):
    sides = range(2 * cart.ndim)
    sent = [np.full(side + 3, 100.0 * RANK + side) for side in sides]
    for exchange in forms(cart, "Neighbor_alltoallv"):
        exchange(sent, got := [np.zeros((side ^ 1) + 3) for side in sides])
        assert [set(each) for each in got] == [{each} for each in blocks(cart)[1][:, 0]]


@on_grids
def test_objects(cart):
    sent, wanted = blocks(cart)
    assert cart.neighbor_alltoall(sent.tolist()) == wanted.tolist()


def test_a_peer_may_use_the_plain_communicator(wrapped):
    cart = wrapped.Create_cart([SIZE], [True])
    sent, wanted = blocks(cart)
    for exchange in forms(MPI.Cartcomm(cart) if RANK % 2 else cart, "Neighbor_alltoall"):
        exchange(sent, got := np.zeros_like(sent))
        assert RANK % 2 or got.tolist() == wanted.tolist()
    cart.Free()
