import pytest
from mpi4py import MPI

import transports


@pytest.fixture
def plain():
    comm = MPI.COMM_WORLD.Dup()
    yield comm
    comm.Free()


@pytest.fixture(params=[None, False], ids=["detected", "staged"])
def comm(request, plain):
    return transports.wrap(plain, gpu_aware=request.param)
