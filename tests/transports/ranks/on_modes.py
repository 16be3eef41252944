"""Send modes, matched probes, persistent requests, and the rest of the ways to complete."""

import ctypes
import gc
import pickle

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.intel import stays_active
from tests.support.places import get, needs_gpu, put
from tests.support.plans import on_one_node
from tests.transports.ranks.on_messages import NEXT, PARTNER, PREVIOUS, RANK, SIZE, everywhere
from transports import Prequest, Request
from transports.core.transfer import count_abandoned


def pair(place, length=3):
    """Column 0 holds this rank's number plus one, and column 1 is for receiving."""
    return put(np.array([[RANK + 1.0, 0]] * length), place)


@everywhere
@pytest.mark.parametrize("mode", ["", "s", "b", "r"])
def test_every_mode(comm, place, mode):
    MPI.Attach_buffer(bytearray(10**4))
    blocking, immediate = f"{mode}send".capitalize(), f"I{mode}send"
    for name in blocking, immediate, f"{blocking}_init":
        array = pair(place)
        receive = comm.Irecv(array[:, 1], PREVIOUS, 4)
        comm.Barrier()
        send = getattr(comm, name)(array[:, 0], dest=NEXT, tag=4)
        if name.endswith("_init"):
            send.Start()
        Request.Waitall([receive, send] if send else [receive])
        assert get(array)[:, 1].tolist() == [PREVIOUS + 1] * 3
    MPI.Detach_buffer()


@everywhere
@pytest.mark.parametrize("view", [np.s_[:, 0], np.s_[0]], ids=["strided", "contiguous"])
def test_sendrecv_replace(comm, place, view):
    array = put(np.full((10**3, 10**3), RANK + 1.0), place)
    comm.Sendrecv_replace(array[view], NEXT, source=PREVIOUS)
    comm.Sendrecv_replace(array[view], NEXT, source=PREVIOUS, op="sum")
    comm.Sendrecv_replace(array[view], MPI.PROC_NULL, source=MPI.PROC_NULL)
    assert (get(array)[view] == PREVIOUS + (PREVIOUS - 1) % SIZE + 2).all()
    assert (get(array)[1:, 1:] == RANK + 1).all()


@everywhere
@pytest.mark.parametrize("immediate", [False, True])
def test_matched_probes(comm, place, immediate):
    array, status = pair(place, 8), MPI.Status()
    send = comm.Isend(array[: RANK + 2, 0], NEXT, 6)
    comm.Probe(status=status)
    assert (status.source, status.Get_count(MPI.DOUBLE)) == (PREVIOUS, PREVIOUS + 2)
    message = comm.Improbe(PREVIOUS, 6) if immediate else comm.Mprobe(PREVIOUS, 6)
    assert isinstance(message, MPI.Message)
    assert comm.Improbe() is None
    message.Irecv(array[:, 1]).Wait() if immediate else message.Recv(array[:, 1])
    send.Wait()
    assert get(array)[:, 1].tolist() == [PREVIOUS + 1] * (PREVIOUS + 2) + [0] * (6 - PREVIOUS)
    comm.Mprobe(MPI.PROC_NULL).Recv(array[:, 0], status)
    assert (status.source, get(array)[0, 0]) == (MPI.PROC_NULL, RANK + 1)


@everywhere
def test_persistent_requests_pack_on_each_start(comm, plain, place):
    a, b, row = pair(place, 1000), put(np.zeros((7, 2), "i1"), place), np.zeros((2, 2))
    contiguous = put(np.zeros((2, 5)), place)
    requests = [
        comm.Recv_init(a[:, 1], PREVIOUS, 1),
        comm.Recv_init(convertor.take(b[:, 1], [6, 0, 2]), PREVIOUS, 2),
        comm.Recv_init(contiguous[1], PREVIOUS, 4, op="sum"),
        plain.Recv_init(row[1], PREVIOUS, 3),
        comm.Send_init(a[:, 0], NEXT, 1),
        comm.Send_init(b[:3, 0], NEXT, 2),
        transports.wrap(plain).Send_init(row[0], NEXT, 3),
        comm.Send_init(contiguous[0], NEXT, 4),
        comm.Send_init(a[:, 0], MPI.PROC_NULL),
    ]
    assert isinstance(requests[6], MPI.Prequest)
    for step in range(1, 4):
        for view in a[:, 0], b[:, 0], row[0], contiguous[0]:
            fill(view, step)
        Prequest.Startall(requests)
        with pytest.raises(MPI.Exception):
            requests[4].Start()
        Prequest.Waitall(requests)
        assert (get(a)[:, 1] == step).all()
        assert get(b)[:, 1].tolist() == [step, 0, step, 0, 0, 0, step]
        assert (row[1, 0], get(contiguous)[1, 0]) == (step, step * (step + 1) / 2)
    fill(a[:, 1], -1)
    Request.Waitall(requests)  # none is active, so nothing is unpacked again
    assert Request.Waitany(requests) == (8 if stays_active(comm) else MPI.UNDEFINED)
    assert all(requests)
    assert (get(a)[:, 1] == -1).all()
    for request in requests:
        request.Free()
    assert not any(requests)


@everywhere
def test_a_persistent_receive_may_be_cancelled_or_dropped(comm, place):
    array, status = pair(place), MPI.Status()
    receive = comm.Recv_init(array[:, 1], PREVIOUS)
    receive.Start(), receive.Cancel(), receive.Wait(status)
    assert status.Is_cancelled()
    assert not get(array)[:, 1].any()
    comm.Barrier()
    receive.Start()
    del receive
    comm.Send(array[:, 0], NEXT)
    while count_abandoned():
        Request.Waitall([])
    assert get(array)[:, 1].tolist() == [PREVIOUS + 1] * 3


@needs_gpu
def test_startall_and_waitall_launch_once_each(wrapped, monkeypatch):
    from convertor.memcpy.gpu import commands

    launches, real = [], commands.launch_kernel
    monkeypatch.setattr(commands, "launch_kernel", lambda *given: launches.append(real(*given)))
    arrays = [pair("device", 100 + tag) for tag in range(9)]
    requests = [wrapped.Recv_init(each[:, 1], PREVIOUS, tag) for tag, each in enumerate(arrays)]
    requests += [wrapped.Send_init(each[:, 0], NEXT, tag) for tag, each in enumerate(arrays)]
    Prequest.Startall(requests)
    assert len(launches) == 1
    Request.Waitall(requests)
    assert len(launches) == 2
    assert all((get(each)[:, 1] == PREVIOUS + 1).all() for each in arrays)


def fill(view, value):
    convertor.unpack(np.full(view.shape, value, view.dtype), view)  # pyopencl cannot, with strides


def until_done(test, requests):
    while not (result := test(requests))[1]:
        pass
    return result[0]


def some(complete):
    def next_indices(requests):
        statuses = []
        while (indices := complete(requests, statuses)) == []:
            pass
        assert [status.tag for status in statuses] == (indices or [])
        return indices

    return next_indices


def as_list(index):
    return None if index == MPI.UNDEFINED else [index]


@everywhere
@pytest.mark.parametrize(
    "complete",
    [
        lambda requests: as_list(Request.Waitany(requests)),
        lambda requests: as_list(until_done(Request.Testany, requests)),
        some(Request.Waitsome),
        some(Request.Testsome),
    ],
)
def test_any_and_some(comm, plain, place, complete):
    rows, contiguous = put(np.zeros((3, 4)), place), np.zeros(3)
    requests = [comm.Irecv(rows[:, tag], PREVIOUS, tag) for tag in range(3)]
    requests += [plain.Irecv(contiguous, PREVIOUS, 3), MPI.Request()]
    assert (Request.Testany(requests), Request.Testsome(requests)) == ((MPI.UNDEFINED, False), [])
    for tags in [2], [3, 0, 1]:
        comm.Barrier()
        for tag in tags:
            (plain if tag == 3 else comm).Send(np.full(3, tag + 1.0), NEXT, tag)
        seen = []
        while len(seen) < len(tags):
            seen += complete(requests)
            assert all(tag == 3 or get(rows)[2, tag] == tag + 1 for tag in seen)
        assert sorted(seen) == sorted(tags)
    assert complete(requests) is None
    with pytest.raises(TypeError, match="generator"):
        Request.Waitall(each for each in requests)


@everywhere
def test_receives_accumulate_what_arrived(comm, place):
    array, counts = put(np.ones(4), place), put(np.zeros(2, "i2"), place)
    send = comm.Isend(np.arange(3.0), NEXT)
    comm.Recv(convertor.take(array, [2, 2, 0, 1]), PREVIOUS, op=MPI.SUM)
    send.Wait()
    assert get(array).tolist() == [3, 1, 2, 1]
    receive = comm.Irecv(convertor.concat(counts, array), PREVIOUS, op="max")
    comm.Send(convertor.concat(np.array([4, -4], "i2"), np.array([9.0])), NEXT)
    receive.Wait()
    assert (get(counts).tolist(), get(array).tolist()) == ([4, 0], [9, 1, 2, 1])
    with pytest.raises(TypeError, match="'band'"):
        comm.Irecv(array, PREVIOUS, op="band")


@everywhere
def test_no_blocking_call_holds_up_a_request(comm, place):
    array = pair(place, 10**6)
    requests = [comm.Irecv(array[:, 1], PREVIOUS)]
    comm.Ssend(array[:, 0], NEXT)
    requests.append(comm.Issend(array[:, 0], NEXT, 1))
    comm.Recv(np.zeros(10**6), PREVIOUS, 1)
    comm.Barrier()
    Request.Waitall(requests)
    assert (get(array)[:, 1] == PREVIOUS + 1).all()


@everywhere
def test_large_messages_from_several_senders_stay_whole_and_alone(comm, place):
    array, status, senders = pair(place, 10**6), MPI.Status(), []
    if RANK:
        comm.Send(array[:, 0], 0, 5)
    for _ in range(0 if RANK else SIZE - 1):
        comm.Recv(array[:, 1], status=status)
        assert (get(array)[:, 1] == status.source + 1).all()
        senders.append(status.source)
    comm.Barrier()
    assert sorted(senders) == ([] if RANK else list(range(1, SIZE)))
    assert not comm.Iprobe()


def test_receives_match_in_the_order_they_were_posted(wrapped, plain):
    array, contiguous = pair("host"), np.zeros(3)
    requests = [wrapped.Irecv(array[:, 1], PREVIOUS), plain.Irecv(contiguous, PREVIOUS)]
    for value in 1.0, 2.0:
        plain.Send(np.full(3, value), NEXT)
    requests[1].Wait(), requests[0].Wait()
    assert (array[0, 1], contiguous[0]) == (1, 2)


@everywhere
@on_one_node  # between nodes, libfabric stalls on so many messages, with or without this library
def test_posting_never_waits_for_staging_memory(comm, place):
    array = pair(place, 3000)
    sends = [comm.Isend(array[:, 0], NEXT, tag) for tag in range(600)]
    comm.Barrier()
    for tag in range(600):
        comm.Recv(array[:, 1], PREVIOUS, tag)
    assert Request.Waitall(sends)


def test_a_freed_request_does_not_fail_another_call(comm):
    array = pair("host")
    comm.Irecv(array[:2, 1], PREVIOUS, 1).Free()
    with pytest.warns(RuntimeWarning, match="freed"):
        comm.Send(np.ones(3), NEXT, 1)
        while count_abandoned():
            Request.Waitall([])
    assert not array[:, 1].any()


def test_host_arrays_that_mpi4py_refuses_or_just_serves(comm):
    unaligned = np.zeros(2, "i1,f8")["f1"]
    unaligned[0] = RANK
    comm.Sendrecv(unaligned[:1], NEXT, recvbuf=unaligned[1:], source=PREVIOUS)
    assert unaligned[1] == PREVIOUS
    for served in [(ctypes.c_void_p * 2)(), MPI.BYTE], (ctypes.c_char * 2)(), np.zeros(2, "S1"):
        requests = [comm.Isend(served, NEXT), comm.Irecv(bytearray(16), PREVIOUS)]
        assert Request.Waitall(requests)


@pytest.mark.jax
def test_jax_arrays_can_be_sent(comm):
    jax, received = pytest.importorskip("jax"), np.zeros(3, "f4")
    jax.config.update("jax_platforms", "cpu")
    comm.Sendrecv(jax.numpy.ones(3), NEXT, recvbuf=received, source=PREVIOUS)
    assert received.all()
    with pytest.raises(BufferError, match="read-only"):
        comm.Recv(jax.numpy.ones(3), PREVIOUS)


def test_a_typed_view_follows_the_order(make, plain):
    values, flat = np.asfortranarray(np.arange(6.0).reshape(3, 2)), np.zeros(4)
    comm = make(plain, order="F")
    comm.Sendrecv([values[:2], MPI.DOUBLE], NEXT, recvbuf=flat, source=PREVIOUS)
    assert flat.tolist() == [0, 2, 1, 3]


@pytest.mark.huge
@pytest.mark.skipif(SIZE != 2, reason="it takes 4 GiB on each rank")
@pytest.mark.parametrize("step", [1, -1], ids=["contiguous", "reversed"])
def test_more_than_2_to_the_31_elements(make, plain, step):
    comm, status, count = make(plain), MPI.Status(), 2**31 + 5
    array, marks = np.zeros(count + RANK, "u1"), [0, 2**30, 2**31, count - 1]
    if RANK == 0:
        array[::step][marks] = 1, 2, 3, 4
        comm.Isend(array[::step], PARTNER).Wait()
    else:
        comm.Recv(array[::step], PARTNER, status=status)
        assert status.Get_elements(MPI.BYTE) == count
        assert (array[::step][marks].tolist(), np.count_nonzero(array)) == ([1, 2, 3, 4], 4)


def test_every_derived_communicator_is_wrapped(make, plain):
    comm, ring = make(plain, order="F"), [(i + 1) % SIZE for i in range(SIZE)]
    duplicate, request = comm.Idup()
    request.Wait()
    half, cart = comm.Split(RANK % 2), comm.Create_cart([SIZE, 1])
    inter = half.Create_intercomm(0, plain, 1 - RANK % 2)
    derived = [
        (duplicate, MPI.Intracomm),
        (comm.Dup(), MPI.Intracomm),
        (comm.Clone(), MPI.Intracomm),
        (half, MPI.Intracomm),
        (comm.Split_type(MPI.COMM_TYPE_SHARED), MPI.Intracomm),
        (comm.Create(comm.group), MPI.Intracomm),
        (comm.Create_group(comm.group), MPI.Intracomm),
        (cart, MPI.Cartcomm),
        (cart.Sub([True, False]), MPI.Cartcomm),
        (comm.Create_graph(range(1, SIZE + 1), ring), MPI.Graphcomm),
        (comm.Create_dist_graph_adjacent([PREVIOUS], [NEXT]), MPI.Distgraphcomm),
        (comm.Create_dist_graph([RANK], [1], [NEXT]), MPI.Distgraphcomm),
        (inter, MPI.Intercomm),
        (inter.Dup(), MPI.Intercomm),
        (inter.Merge(), MPI.Intracomm),
    ]
    for each, kind in derived:
        assert isinstance(each, kind)
        flat = np.zeros(4)
        each.Sendrecv(np.arange(6.0).reshape(2, 3)[:, :2], each.rank, 0, flat, each.rank)
        assert flat.tolist() == [0, 3, 1, 4]
        each.Free()
    assert comm.Split(MPI.UNDEFINED) == MPI.COMM_NULL


def test_the_rest_of_mpi4py_works_as_before(make, plain):
    from mpi4py.util import pkl5

    comm = make(pkl5.Intracomm(plain))
    assert isinstance(comm, pkl5.Intracomm)
    assert comm.sendrecv({"from": RANK}, NEXT, source=PREVIOUS) == {"from": PREVIOUS}
    assert comm.bcast(np.ones(3) if RANK == 0 else None).all()
    total = np.zeros(1)
    comm.Scan(np.ones(1), total)
    comm.Iallreduce(MPI.IN_PLACE, total, op=MPI.MAX).Wait()
    assert total == SIZE
    world = transports.wrap(MPI.COMM_WORLD)
    assert pickle.loads(pickle.dumps(world)) == MPI.COMM_WORLD
    del world
    gc.collect()
    assert MPI.COMM_WORLD.size == SIZE


@everywhere
@pytest.mark.skipif(MPI.get_vendor() < ("Open MPI", (5,)) and MPI.VERSION < 4, reason="needs MPI 4")
def test_partitions_are_packed_when_ready_and_unpacked_when_they_come(comm, place):
    array = pair(place, 12)
    requests = [comm.Precv_init(array[:, 1], 3, PREVIOUS, 0), comm.Psend_init(array[:, 0], 3, NEXT)]
    for step in 10, 20:
        Prequest.Startall(requests)
        for part in 2, 0, 1:
            fill(array[4 * part : 4 * part + 4, 0], step + part)
            requests[1].Pready(part)
        while not (requests[1].Test() & requests[0].Parrived(1)):
            pass
        assert (get(array)[4:8, 1] == step + 1).all()
        fill(array[4:8, 1], -1)
        Request.Waitall(requests)
        assert get(array)[:, 1].tolist() == [step] * 4 + [-1] * 4 + [step + 2] * 4
    for request in requests:
        request.Free()


@needs_gpu
def test_a_receive_keeps_the_stream_of_its_call(comm):
    import cupy

    from tests.support.gpu import stall

    array, stream = cupy.zeros((99, 2)), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stall()
        array.fill(-1)
        receive = comm.Irecv(array[:, 1], PREVIOUS)
    comm.Send(np.ones(99), NEXT)
    receive.Wait()
    cupy.cuda.Device().synchronize()
    assert get(array).tolist() == [[-1, 1]] * 99
