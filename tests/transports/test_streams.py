"""A receive stays in order with the stream that it was started on, wherever it is waited for."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.gpu import DLPack, stall
from tests.support.places import needs_gpu

pytestmark = needs_gpu


@pytest.fixture(params=[None, False], ids=["default", "staged"])
def comm(request):
    return transports.wrap(MPI.COMM_SELF, gpu_aware=request.param)


def complete(comm, request, value):
    transports.Request.Waitall([request, comm.Isend(np.full(1000, value, "f4"), 0)])


@pytest.mark.parametrize("kind", ["cupy", "named", "torch", "dlpack"])
def test_the_wait_is_outside_the_streams_block(cupy, streams, comm, kind):
    u, (side, other) = cupy.zeros((1000, 2), "f4"), streams
    message, block, options = u[:, 0], side, {"stream": other} if kind == "named" else {}
    if kind == "torch":
        torch = pytest.importorskip("torch")
        message, block = (
            torch.as_tensor(u)[:, 0],
            torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)),
        )
    for value in 1, 2:  # the first round loads the kernels
        cupy.cuda.Device().synchronize()
        with side:
            stall()
            u.fill(7)
        if kind == "dlpack":
            message = DLPack(u[:, 0], side)
        with other if kind == "dlpack" else block:
            request = comm.Irecv(message, 0, **options)
        if kind == "dlpack":
            message.stream = cupy.cuda.Stream.null
        stall()
        complete(comm, request, value)
        with side:
            assert u[0].tolist() == [value, 7]


def test_the_wait_is_on_another_thread_than_the_per_thread_stream(cupy, comm):
    u = cupy.zeros((1000, 2), "f4")

    def start():
        cupy.cuda.Stream.ptds.use()
        stall()
        u.fill(7)
        return comm.Irecv(u[:, 0], 0)

    with ThreadPoolExecutor(1) as worker, cupy.cuda.Stream.ptds:
        for value in 1, 2:
            cupy.cuda.Device().synchronize()
            complete(comm, worker.submit(start).result(), value)
            assert worker.submit(u[0].tolist).result() == [value, 7]
