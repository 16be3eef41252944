import os
from functools import partial
from unittest import mock

import pytest
from mpi4py import MPI

import transports
from convertor.awareness import is_gpu_aware
from transports.patterns import manifest


def connect(comm, **options):
    """With so low a threshold that all but the smallest messages take a route."""
    with mock.patch.dict(os.environ, CONVERTOR_EAGER_BYTES="256", CONVERTOR_FRAGMENT_BYTES="1000"):
        return transports.connect(comm, **options)


# Each way to make the communicator.
WAYS = {
    "wrap": transports.wrap,
    "wrap-staged": partial(transports.wrap, gpu_aware=False),
    "connect": connect,
}


@pytest.fixture
def ring():
    cart = MPI.COMM_WORLD.Create_cart([MPI.COMM_WORLD.size], [True])
    yield cart
    cart.Free()


@pytest.fixture
def plain():
    comm = MPI.COMM_WORLD.Dup()
    yield comm
    comm.Free()


@pytest.fixture(params=["wrap", "wrap-staged", pytest.param("connect", marks=pytest.mark.connect)])
def make(request):
    """`wrap` or `connect`."""
    if request.param == "wrap-staged" and not is_gpu_aware("cuda"):
        pytest.skip("this MPI is not CUDA-aware, so messages are staged anyway")
    return WAYS[request.param]


@pytest.fixture
def comm(make, plain):
    comm = make(plain)
    yield comm
    if comm != plain:
        comm.Free()


@pytest.fixture
def wrapped(plain):
    """For what only `wrap` promises: that the other side may be a plain call."""
    return transports.wrap(plain)


@pytest.fixture(params=[False, True], ids=["few", "many"])
def counted_either_way(request, monkeypatch):
    """`migrate` and `route` exchange their counts as few ranks do, or as many."""
    monkeypatch.setattr(manifest, "is_always_sparse", request.param)
