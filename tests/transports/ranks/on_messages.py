"""Each rank sends to the next one in a ring, or to its partner."""

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.support.places import HOST_AND_DEVICE, get, needs_gpu, noise, put

everywhere = pytest.mark.parametrize("place", HOST_AND_DEVICE)
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
NEXT, PREVIOUS, PARTNER = (RANK + 1) % SIZE, (RANK - 1) % SIZE, RANK ^ 1

COLUMN = MPI.UINT32_T.Create_vector(6, 1, 8).Commit()
# Each as a message, and as the view that it stands for, of an array of shape (6, 8).
MESSAGES = {
    "view": (lambda a: a[::-1, 3], lambda a: a[::-1, 3]),
    "contiguous": (lambda a: a[2, :6], lambda a: a[2, :6]),
    "mpi-type": (lambda a: [a, (1, 0), COLUMN], lambda a: a[:, 0]),
    "our-type": (lambda a: [a, 1, dt.vector(3, 2, 8, "u4")], lambda a: a[:3, :2]),
    "region": (lambda a: convertor.Region(a[:2, :3].T), lambda a: a[:2, :3].T),
    "contiguous-region": (lambda a: convertor.Region(a, "u4", 6, 32), lambda a: a[1, :6]),
}


def blocking(comm, outgoing, incoming):
    if RANK % 2:
        comm.Recv(incoming, PREVIOUS, 7)
    comm.Send(outgoing, NEXT, 7)
    if not RANK % 2:
        comm.Recv(incoming, PREVIOUS, 7)


def nonblocking(comm, outgoing, incoming):
    transports.Request.Waitall([comm.Irecv(incoming, PREVIOUS), comm.Isend(outgoing, NEXT)])


def combined(comm, outgoing, incoming):
    comm.Sendrecv(outgoing, NEXT, recvbuf=incoming, source=PREVIOUS)


every_way = pytest.mark.parametrize("exchange", [blocking, nonblocking, combined])


@every_way
@everywhere
@pytest.mark.parametrize("other", HOST_AND_DEVICE)
def test_any_message_to_any_other(comm, exchange, place, other):
    for send, sent in MESSAGES.values():
        for receive, received in MESSAGES.values():
            expected = noise((6, 8), "u4", seed=99)
            source, target = put(noise((6, 8), "u4", RANK), place), put(expected, other)
            exchange(comm, send(source), receive(target))
            received(expected).flat = sent(noise((6, 8), "u4", PREVIOUS)).ravel()
            assert np.array_equal(get(target), expected)


@every_way
@everywhere
@pytest.mark.parametrize("view", [np.s_[:, :, 1:3], np.s_[5:], np.s_[:0, :, 1]], ids=str)
def test_large_and_empty(comm, exchange, place, view):
    expected = noise((300, 300, 5), "u8", seed=99)
    source, target = put(noise(expected.shape, "u8", RANK), place), put(expected, place)
    exchange(comm, source[view], target[view])
    expected[view] = noise(expected.shape, "u8", PREVIOUS)[view]
    assert np.array_equal(get(target), expected)


@every_way
@pytest.mark.parametrize("dtype", ["u1", "f8", "c8"])
def test_long_runs_on_the_host(comm, exchange, dtype):
    for sent, received in (
        (np.s_[1:, ::2, 5:], np.s_[:-1, 1::2, :-5]),
        (np.s_[1, ::-2], np.s_[2:4, 1]),
    ):
        source, target = noise((4, 4, 2100), dtype, RANK), noise((4, 4, 2100), dtype, 99)
        expected = target.copy()
        exchange(comm, source[sent], target[received])
        expected[received] = noise(source.shape, dtype, PREVIOUS)[sent]
        assert target.tobytes() == expected.tobytes()
    target.flags.writeable = False
    with pytest.raises(BufferError, match="read-only"):
        comm.Irecv(target[:, 0], PREVIOUS)


@everywhere
def test_the_peer_may_be_plain(wrapped, plain, place):
    values, status = np.arange(12.0).reshape(3, 4), MPI.Status()
    if RANK % 2:
        column = np.zeros(10)
        plain.Recv(column, PARTNER, status=status)
        assert status.Get_count(MPI.DOUBLE) == 3
        plain.Send(-column[:3], PARTNER)
    else:
        array = put(values, place)
        wrapped.Send(array[:, 1], PARTNER)
        wrapped.Recv(array[:, 2], PARTNER)
        assert get(array)[:, 2].tolist() == [-1, -5, -9]


@pytest.mark.parametrize("dtype", [np.dtype("i1,f8", align=True), ">i4", "M8[s]", "S3", "U2", "f2"])
def test_dtypes_that_mpi4py_may_refuse(comm, dtype):
    source, target = np.arange(RANK, RANK + 5).astype(dtype), np.zeros(5, dtype)
    combined(comm, source, target)
    assert np.array_equal(target, np.arange(PREVIOUS, PREVIOUS + 5).astype(dtype))


def test_pair_types(comm):
    pairs = np.array([(RANK, 7)] * 3, np.dtype("i2,i4", align=True))
    received = np.zeros_like(pairs)
    combined(comm, [pairs, dt.SHORT_INT], [received, MPI.SHORT_INT])
    assert received.tolist() == [(PREVIOUS, 7)] * 3


@everywhere
def test_messages_arrive_in_the_order_of_the_calls(comm, place):
    large, small = put(np.full((10**6, 2), 1.0), place), np.full(1, 2.0)
    sends = [comm.Isend(large[:, 0], NEXT), comm.Isend(small, NEXT)]
    first, second = np.zeros(10**6), np.zeros(10**6)
    comm.Recv(first, PREVIOUS)
    comm.Recv(second, PREVIOUS)
    transports.Request.Waitall(sends)
    assert (first[-1], second[0]) == (1, 2)


@everywhere
def test_wildcards_fill_the_status(comm, place):
    if RANK:
        comm.Send(put(np.full((4, 2), RANK), place)[:RANK, 0], 0, tag=10 + RANK)
    for _ in range(0 if RANK else SIZE - 1):
        array, status = put(np.zeros((4, 2), int), place), MPI.Status()
        comm.Recv(array[:, 1], status=status)
        sender = status.source
        assert (status.tag, status.Get_count(MPI.INT64_T)) == (10 + sender, sender)
        assert get(array)[:, 1].tolist() == [sender] * sender + [0] * (4 - sender)


@every_way
@everywhere
def test_a_short_message_unpacks_only_what_arrived(comm, exchange, place):
    array = put(np.full((5, 2), -1.0), place)
    exchange(comm, np.ones(2), array[:, 0])
    assert get(array).T.tolist() == [[1, 1, -1, -1, -1], [-1] * 5]


@everywhere
def test_proc_null(comm, place):
    array, status = put(np.ones((3, 2)), place), MPI.Status()
    comm.Sendrecv(array[:, 0], MPI.PROC_NULL, 0, array[:, 1], MPI.PROC_NULL, status=status)
    comm.Irecv(array[:, 1], MPI.PROC_NULL).Wait()
    assert (status.source, status.count) == (MPI.PROC_NULL, 0)
    assert get(array).all()


@everywhere
def test_bad_messages_are_refused_before_anything_is_posted(comm, place):
    array, frozen = put(np.zeros(8), place), np.broadcast_to(0.0, (2, 2))
    with pytest.raises(IndexError, match="outside a buffer"):
        comm.Send([array, 9, dt.DOUBLE], NEXT)
    with pytest.raises(BufferError, match="read-only"):
        comm.Sendrecv(array[::2], NEXT, recvbuf=frozen)
    with pytest.raises(MPI.Exception):
        comm.Isend(array[::2], SIZE)
    comm.Barrier()
    assert not comm.Iprobe()


@needs_gpu
@pytest.mark.parametrize("view", [np.s_[:, 0], np.s_[0]], ids=["strided", "contiguous"])
@pytest.mark.parametrize("explicit", [False, True])
def test_device_work_before_and_after_is_in_order(comm, view, explicit):
    import cupy

    from tests.support.gpu import stall

    source, target = cupy.zeros((999, 999)), cupy.zeros((999, 999))
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stall()
        source.fill(RANK + 1)
        target.fill(-1)
    with cupy.cuda.Stream.null if explicit else stream:
        options = {"stream": stream} if explicit else {}
        comm.Sendrecv(source[view], NEXT, recvbuf=target[view], source=PREVIOUS, **options)
    with stream:
        assert (target[view] == PREVIOUS + 1).all()
        with pytest.raises(TypeError, match="stream"):
            comm.Irecv(target[view], PREVIOUS, stream="fast")
