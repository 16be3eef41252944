from functools import partial

import pytest
from mpi4py import MPI

import transports
from convertor.awareness import is_cuda_aware

# Each way to make the communicator. These thresholds leave few messages eager.
LOW = {"CONVERTOR_EAGER_BYTES": "16", "CONVERTOR_FRAGMENT_BYTES": "65540"}
WAYS = {
    "wrap": ({}, None),
    "wrap-staged": ({}, False),
    "connect": (LOW, None),
    "connect-apart": (LOW | {"CONVERTOR_SAME_NODE": "0"}, None),
}


@pytest.fixture
def plain():
    comm = MPI.COMM_WORLD.Dup()
    yield comm
    comm.Free()


@pytest.fixture(params=WAYS)
def make(request, monkeypatch):
    """`wrap` or `connect`."""
    settings, gpu_aware = WAYS[request.param]
    if gpu_aware is False and not is_cuda_aware():
        pytest.skip("this MPI is not CUDA-aware, so messages are staged anyway")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    make = transports.wrap if request.param.startswith("wrap") else transports.connect
    return partial(make, gpu_aware=gpu_aware)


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
