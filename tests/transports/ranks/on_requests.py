import gc
import os
import signal
import sys
import threading
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.places import get, put
from tests.transports.ranks.on_messages import COLUMN, NEXT, PREVIOUS, RANK, everywhere
from transports.core.transfer import count_abandoned


def test_the_wrapper_is_a_real_communicator(comm, plain):
    assert isinstance(comm, MPI.Intracomm)
    assert (comm == plain) != hasattr(comm, "explain")  # `connect` duplicates
    assert comm.allreduce(1) == plain.size
    MPI.Win.Allocate(8, comm=comm).Free()

    cart = transports.wrap(plain.Create_cart([plain.size], periods=[True]))
    assert cart.Shift(0, 1) == (PREVIOUS, NEXT)
    duplicate, array = transports.wrap(cart).Dup(), np.array([[RANK, -1]] * 2)
    duplicate.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
    assert array[:, 1].tolist() == [PREVIOUS] * 2
    duplicate.Free(), cart.Free()


def test_bad_wraps(make, plain):
    with pytest.raises(TypeError, match="communicator"):
        make("world")
    with pytest.raises(ValueError, match="COMM_NULL"):
        make(MPI.COMM_NULL)
    with pytest.raises(ValueError, match="order"):
        make(plain, order="A")
    with pytest.raises(TypeError, match="gpu_aware"):
        make(plain, gpu_aware="no")


@pytest.mark.parametrize(
    "message",
    [
        lambda: np.zeros((2, 3)),
        lambda: bytearray(5),
        lambda: [np.zeros((6, 8), "u4"), 1, COLUMN],
        lambda: [np.zeros((2, 3)), "d"],
        lambda: [np.zeros((6, 8), "u4", order="F"), 1, COLUMN],
        lambda: (np.zeros(4, "i1,f8"), MPI.BYTE),
        lambda: [np.zeros(4), 2],
        lambda: [np.zeros(2, "M8[s]"), MPI.INT64_T],
        lambda: [None, 0, MPI.INT],
    ],
)
def test_what_mpi4py_serves_gets_its_own_request(wrapped, message):
    requests = [wrapped.Irecv(message(), PREVIOUS), wrapped.Isend(message(), NEXT)]
    assert all(isinstance(request, MPI.Request) for request in requests)
    MPI.Request.Waitall(requests)


@everywhere
def test_waitall_mixes_requests(comm, plain, place):
    array, row, statuses = put(np.zeros((3, 2)), place), np.zeros(2), []
    requests = [comm.Irecv(array[:, 1], PREVIOUS, 1), plain.Irecv(row, PREVIOUS, 2), MPI.Request()]
    with pytest.raises(TypeError):  # rather than skip the unpack
        MPI.Request.Waitall(requests)
    requests += [plain.Isend(np.ones(2), NEXT, 2), comm.Isend(put(np.ones(6), place)[::2], NEXT, 1)]
    assert transports.Request.Waitall(requests, statuses)
    assert [status.tag for status in statuses[:2]] == [1, 2]
    assert not any(requests)
    assert all(request == MPI.REQUEST_NULL for request in requests)
    assert (get(array).tolist(), row.tolist()) == ([[0, 1]] * 3, [1, 1])


@everywhere
@pytest.mark.parametrize("test", [lambda r: r.Test(), lambda r: transports.Request.Testall([r])])
def test_testing_unpacks_once(comm, place, test):
    array = put(np.zeros((3, 2)), place)
    request = comm.Irecv(array[:, 1], PREVIOUS)
    assert not test(request)
    comm.Barrier()
    comm.Send(np.ones(3), NEXT)
    while not test(request):
        pass
    assert get(array).tolist() == [[0, 1]] * 3
    array[...] = 5
    assert request.Wait()
    assert (get(array) == 5).all()


@everywhere
def test_a_temporary_array_may_be_sent(comm, place):
    request = comm.Isend(put(np.full((10**6, 2), RANK), place)[:, 0], NEXT)
    gc.collect()
    put(np.full((10**6, 2), -1), place)
    received = np.zeros(10**6, int)
    comm.Recv(received, PREVIOUS)
    request.Wait()
    assert (received == PREVIOUS).all()


@everywhere
def test_dropped_requests_still_deliver(comm, place):
    array = put(np.zeros((10**6, 2)), place)
    comm.Irecv(array[:, 1], PREVIOUS)
    comm.Isend(put(np.full((10**6, 2), RANK + 1.0), place)[:, 0], NEXT).Free()
    while count_abandoned():
        transports.Request.Waitall([])
    assert (get(array) == [0, PREVIOUS + 1]).all()


@everywhere
def test_a_cancelled_receive_unpacks_nothing(comm, place):
    array, status = put(np.ones((3, 2)), place), MPI.Status()
    request = comm.Irecv(array[:, 1], PREVIOUS)
    request.Cancel()
    request.Wait(status)
    assert status.Is_cancelled()
    assert (get(array) == 1).all()


@everywhere
@pytest.mark.parametrize("how", ["Recv", "Wait", "Waitall"])
def test_a_truncated_receive_unpacks_nothing(make, plain, place, how):
    comm = make(plain, gpu_aware=False)
    array = put(np.zeros((3, 2)), place)
    sends = [comm.Isend(np.ones(3), NEXT, 1), comm.Isend(np.ones(4), NEXT, 2)]
    comm.Probe(PREVIOUS, 2)
    good = comm.Irecv(array[:, 0], PREVIOUS, 1)
    with pytest.raises(MPI.Exception):
        if how == "Recv":
            comm.Recv(array[:, 1], PREVIOUS, 2)
        elif how == "Wait":
            comm.Irecv(array[:, 1], PREVIOUS, 2).Wait()
        else:
            transports.Request.Waitall([good, comm.Irecv(array[:, 1], PREVIOUS, 2)])
    transports.Request.Waitall([good, *sends])
    assert get(array).tolist() == [[1, 0]] * 3


@pytest.mark.parametrize("length", [3, 10**5])
@pytest.mark.parametrize("how", ["Wait", "Waitall", "Waitany", "Waitsome"])
def test_ctrl_c_ends_a_wait_that_can_then_be_repeated(comm, how, length):
    array, handler = np.zeros((length, 2)), signal.getsignal(signal.SIGINT)
    request = comm.Irecv(array[:, 1], PREVIOUS)
    wait = request.Wait if how == "Wait" else partial(getattr(transports.Request, how), [request])
    threading.Timer(0.03, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        wait()
    comm.Barrier()
    send = comm.Isend(np.ones(length), NEXT)
    wait(), send.Wait()
    assert array[:, 1].all() and signal.getsignal(signal.SIGINT) is handler


def test_memory_in_transit_can_be_dropped_but_not_resized(comm):
    source, target = np.ones(2 * 10**5), np.zeros(2 * 10**5)
    requests = [comm.Irecv(target[::2], PREVIOUS), comm.Irecv(np.zeros(2 * 10**5)[::2], PREVIOUS)]
    with pytest.raises(ValueError, match="resize"):
        target.resize(10**7, refcheck=False)
    requests += [comm.Isend(source[::2], NEXT) for _ in range(2)]
    del source
    filler = np.full(2 * 10**5, 7.0)
    transports.Request.Waitall(requests)
    assert target.sum() == 10**5 and (filler == 7).all()


@pytest.mark.parametrize("length", [4, 2 * 10**4])
def test_ctrl_c_after_any_line_of_a_wait_loses_nothing(make, length):
    def interrupt(*_):
        nonlocal left
        if (left := left - 1) == 0:
            signal.raise_signal(signal.SIGINT)
        return interrupt

    comm = make(MPI.COMM_SELF)
    for lines in range(1, 600, 3):
        array, left = np.zeros((length, 2)), lines
        requests = [comm.Irecv(array[:, 1], 0), comm.Isend(np.ones(length), 0)]
        with suppress(KeyboardInterrupt):
            try:
                sys.settrace(interrupt)
                transports.Request.Waitall(requests)
            finally:
                sys.settrace(None)
        transports.Request.Waitall(requests)
        assert array[:, 1].all()


def test_a_dropped_receive_into_long_rows_keeps_its_memory(comm):
    array = np.zeros((64, 1024))
    alive = weakref.ref(array)
    comm.Irecv(array[:, :512], PREVIOUS)
    del array
    array = alive()
    comm.Barrier()
    comm.Send(np.ones((64, 512)), NEXT)
    while not array[-1, 511]:
        transports.Request.Testall([])
    assert array.sum() == 64 * 512
