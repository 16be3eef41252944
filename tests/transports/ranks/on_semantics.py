"""MPI's semantics, across sizes, layouts and memories."""

import random
import threading

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from convertor.memcpy import gpus
from tests.support.places import NO_GPU, NO_OPENCL, get, needs_gpu, noise, put
from tests.transports.ranks.on_messages import NEXT, PARTNER, PREVIOUS, RANK, SIZE, everywhere
from transports import Prequest, Request
from transports.core.transfer import count_abandoned

pytestmark = pytest.mark.ranks(2, 4, "tcp")

LARGE = 400_000  # elements of 8 bytes


def pair(place="host", length=LARGE):
    return put(np.array([[RANK + 1.0, 0]]).repeat(length, axis=0), place)


def arrived(array):
    return (get(array)[:, 1] == PREVIOUS + 1).all()


@everywhere
def test_probes_give_true_sizes_beside_posted_receives(comm, place):
    array, status, lengths = pair(place), MPI.Status(), [5000, 0, 7000, 3, LARGE, 0, 9000]
    first = comm.Irecv(array[:, 1], PREVIOUS, 1)
    sends = [comm.Isend(array[:n, 0], NEXT, 1) for n in lengths]
    matched = []
    for length in lengths[1:]:
        comm.Probe(status=status)
        assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (PREVIOUS, 1, length)
        matched.append(comm.Mprobe(status=status))
        assert status.Get_count(MPI.DOUBLE) == length
    for message, length in reversed(list(zip(matched, lengths[1:], strict=True))):
        received = np.zeros(length + 1)
        message.Recv(received, status)
        assert status.Get_count(MPI.DOUBLE) == np.count_nonzero(received == PREVIOUS + 1) == length
    first.Wait(status)
    assert status.Get_count(MPI.DOUBLE) == lengths[0]
    Request.Waitall(sends)


def poll(requests, statuses=None):
    while not Request.Testall(requests, statuses):
        pass


@everywhere
@pytest.mark.parametrize("room", [2, 10])
@pytest.mark.parametrize("complete", [Request.Waitall, Request.Waitany, Request.Waitsome, poll])
def test_truncation_writes_nothing_and_frees_the_sender(make, plain, place, room, complete):
    comm, array = make(plain, gpu_aware=False), pair(place, 11)  # Open MPI overruns larger ones
    send = comm.Isend(array[:, 0], NEXT)
    with pytest.raises(MPI.Exception) as error:
        complete([comm.Irecv(array[:room, 1], PREVIOUS)])
    assert error.value.Get_error_class() in (MPI.ERR_TRUNCATE, MPI.ERR_IN_STATUS)
    send.Wait()
    assert not get(array)[:, 1].any()


def test_a_truncated_message_among_others(comm):
    small, large = np.zeros(2), pair()
    requests = [comm.Irecv(small, PREVIOUS, 1), comm.Irecv(large[:, 1], PREVIOUS, 2)]
    comm.Send(np.ones(3), NEXT, 1)
    comm.Send(large[:, 0], NEXT, 2)
    with pytest.raises(MPI.Exception):
        Request.Waitall(requests, statuses := [])
    assert [status.error == MPI.SUCCESS for status in statuses] == [False, True]
    assert arrived(large) and not any(requests)


@everywhere
def test_sends_to_self_and_cancels(comm, place):
    array, status = pair(place), MPI.Status()
    cancelled = comm.Irecv(array[:, 1], RANK)
    cancelled.Cancel(), cancelled.Wait(status)
    assert status.Is_cancelled()
    send = comm.Isend(array[:, 0], RANK)
    comm.Probe(RANK)
    receive = comm.Irecv(array[:, 1], RANK)
    receive.Cancel(), send.Cancel()  # too late, since they have matched
    Request.Waitall([receive, send], statuses := [])
    assert not any(each.Is_cancelled() for each in statuses)
    assert (get(array) == RANK + 1).all()


@pytest.mark.parametrize("views", [(np.s_[:, 0], np.s_[0]), (np.s_[0], np.s_[:, 0])], ids=str)
def test_sends_to_self_with_one_side_contiguous(comm, views):
    source, target = noise((300, 300), "u8"), np.zeros((300, 300), "u8")
    comm.Sendrecv(source[views[0]][:-1], RANK, recvbuf=target[views[1]], source=RANK)
    assert target[views[1]].tolist() == [*source[views[0]][:-1], 0]


def test_a_synchronous_send_waits_for_its_receive(comm):
    sends = [comm.Issend(np.ones(length), NEXT) for length in (0, 200)]
    comm.Barrier()
    assert not any(send.Test() for send in sends)
    comm.Barrier()
    for send in sends:
        comm.Recv(np.zeros(200), PREVIOUS)
        send.Wait()


def late_half(comm):
    half = comm.Split(RANK % 2)
    return lambda: half.Create_intercomm(0, comm, 1 - RANK % 2).Free()


BLOCKING = {
    "Barrier": lambda c: c.Barrier(),
    "Allreduce": lambda c: c.Allreduce(MPI.IN_PLACE, np.zeros(4)[::2]),
    "Scan": lambda c: c.Scan(np.zeros(1), np.zeros(1)),
    "Alltoallw": lambda c: c.Alltoallw(*([np.zeros(9), [MPI.INT] * SIZE] for _ in range(2))),
    "Ibarrier": lambda c: c.Ibarrier().Wait(),
    "allgather": lambda c: c.allgather(RANK),
    "Split": lambda c: c.Split().Free(),
    "Create_group": lambda c: c.Create_group(c.group).Free(),
    "connect": lambda c: transports.connect(c).Free(),
    "sendrecv": lambda c: c.sendrecv(bytes(10**5), PARTNER, 9, source=PARTNER, recvtag=9),
    "recv": lambda c: c.send(1, PARTNER, 9) if RANK % 2 else c.recv(None, PARTNER, 9),
    "irecv": lambda c: c.send(1, PARTNER, 9) if RANK % 2 else c.irecv(None, PARTNER, 9).wait(),
    "ssend": lambda c: c.recv(None, PARTNER, 9) if RANK % 2 else c.ssend(1, PARTNER, 9),
    "Recv": lambda c: (c.Send if RANK % 2 else c.Recv)(np.zeros(1), PARTNER, 9),
    "Ssend": lambda c: (c.Recv if RANK % 2 else c.Ssend)(np.zeros(1), PARTNER, 9),
    "Mprobe": lambda c: (
        c.Send(b"", PARTNER, 9) if RANK % 2 else c.Mprobe(PARTNER, 9).Recv(bytearray())
    ),
}


@pytest.mark.parametrize("name", [*BLOCKING, "Create_intercomm"])
def test_a_pending_receive_holds_up_no_blocking_call(comm, name):
    """The odd rank reaches the call only once the even one, which is in it, has received."""
    if name == "Create_intercomm" and MPI.get_vendor()[0] == "MPICH":
        pytest.skip("MPICH makes no progress in this call, so plain mpi4py hangs too")
    array, call = pair(), late_half(comm) if name not in BLOCKING else lambda: BLOCKING[name](comm)
    if RANK % 2:
        comm.Send(array[:, 0], PARTNER, 1)
        call()
    else:
        receive = comm.Irecv(array[:, 1], PARTNER, 1)
        call()
        receive.Wait()
        assert (array[:, 1] == PARTNER + 1).all()


def test_a_ring_of_irecv_send_barrier_and_wait(comm):
    array = pair()
    receive = comm.Irecv(array[:, 1], PREVIOUS)
    comm.Send(array[:, 0], NEXT)
    comm.Barrier()
    receive.Wait()
    assert arrived(array)


def test_communicators_keep_their_messages_apart_and_outlive_each_other(comm):
    first, (second, request) = comm.Dup(), comm.Idup()
    request.Wait()
    reverse = first.Split(0, -RANK)
    comms = [(first, NEXT, PREVIOUS), (second, NEXT, PREVIOUS)]
    comms.append((reverse, SIZE - 1 - NEXT, SIZE - 1 - PREVIOUS))
    arrays = [np.zeros(3000 + i) for i in range(3)]
    requests = [c.Isend(np.full(3000 + i, i + 1.0), to) for i, (c, to, _) in enumerate(comms)]
    requests += [c.Irecv(arrays[i], of) for i, (c, _, of) in reversed(list(enumerate(comms)))]
    for each, _, _ in comms:
        each.Free()
    Request.Waitall(requests)
    assert [set(each) for each in arrays] == [{1}, {2}, {3}]


def test_messages_that_only_mpi_can_read(comm):
    source, target = np.full(5000, RANK + 1.0), np.zeros((2, 5000))
    absolute = [
        [MPI.BOTTOM, 1, MPI.DOUBLE.Create_hindexed([5000], [MPI.Get_address(each)]).Commit()]
        for each in (source, target[0])
    ]
    comm.Sendrecv(source, NEXT, recvbuf=absolute[1], source=PREVIOUS)
    comm.Sendrecv(absolute[0], NEXT, recvbuf=target[1, ::-1], source=PREVIOUS)
    comm.Sendrecv_replace(absolute[0], NEXT, source=PREVIOUS)
    comm.Sendrecv([MPI.BOTTOM, 0, MPI.INT], NEXT, recvbuf=bytearray(), source=PREVIOUS)
    assert (target == PREVIOUS + 1).all() and (source == PREVIOUS + 1).all()


@pytest.mark.parametrize("length", [4, 5000])
def test_a_request_outlives_its_list_its_type_and_its_communicator(comm, length):
    own, array, status = comm.Dup(), pair(length=2 * length), MPI.Status()
    column = MPI.DOUBLE.Create_vector(length, 1, 2).Commit()
    message = [array.ravel()[1:], 1, column]
    receive = own.Irecv(message, PREVIOUS)
    message[0] = array.ravel()[2 * length + 1 :]
    requests = [own.Recv_init(message, PREVIOUS), own.Send_init(array[:length, 0], NEXT)]
    message.clear(), column.Free(), own.Free()
    requests[1].Start()
    Request.Waitall([receive, requests[1]])
    assert arrived(array[:length]) and not array[length:, 1].any()
    Prequest.Startall(requests)
    requests[0].Wait(status), requests[1].Wait()
    assert arrived(array) and status.Get_count(MPI.DOUBLE) == length


def test_a_truncated_persistent_receive_among_others(comm):
    requests = [comm.Recv_init(np.zeros(length), PREVIOUS, length) for length in (2, 5)]
    Prequest.Startall(requests)
    MPI.Request.Waitall([comm.Isend(np.ones(3), NEXT, tag) for tag in (2, 5)])
    MPI.Comm.Barrier(comm)  # so that both have come before either is looked at
    with pytest.raises(MPI.Exception):
        requests[0].Wait()
    requests[1].Wait(status := MPI.Status())
    assert status.Get_count(MPI.DOUBLE) == 3


@pytest.mark.parametrize("complete", [Request.Waitall, poll])
def test_statuses_of_persistent_receives_of_both_kinds(comm, complete):
    array, row = pair(length=4), np.zeros(5)
    requests = [comm.Recv_init(array[:, 1], PREVIOUS, 1), comm.Recv_init(row, PREVIOUS, 2)]
    Prequest.Startall(requests)
    comm.Send(array[:, 0], NEXT, 1), comm.Send(array[:3, 0], NEXT, 2)
    complete(requests, statuses := [])
    assert [(each.tag, each.Get_count(MPI.DOUBLE)) for each in statuses] == [(1, 4), (2, 3)]
    assert arrived(array) and row[2] == PREVIOUS + 1


@pytest.mark.parametrize("how", ["Wait", "Waitall", "Testall"])
def test_a_persistent_receive_beside_other_requests(comm, plain, how):
    array, wrapped = pair(length=4), transports.wrap(plain)
    unmatched = comm.Irecv(np.zeros(1), PREVIOUS, 5)
    receive = wrapped.Recv_init(array[:, 1], PREVIOUS)
    receive.Start()
    requests = [receive, comm.Irecv(np.zeros(1), MPI.PROC_NULL)]
    wrapped.Send(array[:, 0], NEXT)
    while not (receive.Wait() if how == "Wait" else getattr(Request, how)(requests)):
        pass
    unmatched.Cancel()
    Request.Waitall([unmatched, *requests])
    assert arrived(array)


BYTE = bytearray(1)
SILENT = "ssend", "Ssend", "Scan"  # these tell an even rank nothing of the odd one's sends
WORDS = BLOCKING | {
    "Irecv": lambda c: (c.Isend if RANK % 2 else c.Irecv)(np.zeros(1), PARTNER, 9).Wait(),
    "Waitall": lambda c: Request.Waitall([(c.Isend if RANK % 2 else c.Irecv)(BYTE, PARTNER, 9)]),
    "Probe": lambda c: c.Send(b"", PARTNER, 9) if RANK % 2 else c.Probe(PARTNER, 9),
}


@everywhere
@pytest.mark.parametrize("word", [name for name in WORDS if name not in SILENT])
def test_a_freed_receive_is_in_place_once_the_peers_later_word_has_come(comm, place, word):
    array = pair(place, 4)
    if RANK % 2:
        comm.Ssend(array[:, 0], PARTNER, 1)
    else:
        for _ in range(3):  # older ones, which complete later
            comm.Irecv(pair(length=4)[:, 1], PARTNER, 2).Free()
        comm.Irecv(array[:, 1], PARTNER, 1).Free()
    WORDS[word](comm)
    assert RANK % 2 or (get(array)[:, 1] == PARTNER + 1).all()
    if word == "Probe" and not RANK % 2:
        comm.Recv(bytearray(), PARTNER, 9)
    for _ in range(3 if RANK % 2 else 0):
        comm.Ssend(np.ones(4), PARTNER, 2)
    comm.Barrier()
    assert not count_abandoned()


@everywhere
@pytest.mark.skipif(MPI.get_vendor() < ("Open MPI", (5,)) and MPI.VERSION < 4, reason="needs MPI 4")
def test_isendrecv(comm, place):
    array = pair(place, 1000)
    comm.Isendrecv(array[:900, 0], NEXT, 3, array[:, 1], PREVIOUS, 3).Wait()
    assert arrived(array[:900]) and not get(array)[900:, 1].any()
    comm.Isendrecv_replace(array[:, 0], NEXT, 3, PREVIOUS, 3).Wait()
    assert (get(array)[:, 0] == PREVIOUS + 1).all()


def test_bad_ranks_and_tags_leave_nothing_behind(comm):
    array = pair(length=5000)
    for dest, tag in (SIZE, 0), (NEXT, -5):
        with pytest.raises(MPI.Exception):
            comm.Send(array[:3000, 0], dest, tag)
    with pytest.raises(MPI.Exception):
        comm.Sendrecv(array[:3000, 0], NEXT, recvbuf=array[:, 1], source=SIZE)
    comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
    assert arrived(array)


def test_messages_wait_to_be_received_in_any_order(comm):
    array = pair(length=20_000)
    sends = [comm.Isend(array[:, 0], NEXT, tag) for tag in range(40)]
    for tag in reversed(range(40)):
        array[:, 1] = 0
        comm.Recv(array[:, 1], PREVIOUS, tag)
        assert arrived(array)
    Request.Waitall(sends)


@pytest.mark.skipif(MPI.Query_thread() < MPI.THREAD_MULTIPLE, reason="this MPI has no threads")
def test_threads(comm):
    arrays = [pair(length=30_000 + tag) for tag in range(3)]

    def exchange(tag):
        for _ in range(10):
            comm.Sendrecv(arrays[tag][:, 0], NEXT, tag, arrays[tag][:, 1], PREVIOUS, tag)

    threads = [threading.Thread(target=exchange, args=[tag]) for tag in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert all(map(arrived, arrays))


@pytest.mark.slow
def test_thousands_of_mixed_messages(comm):
    """All ranks draw the same plan. Receives are wildcards, which order alone tells apart."""
    places = ["host"] * 4 + ["device"] * (not NO_GPU) + ["opencl"] * (not NO_OPENCL)
    plan, mine = random.Random(5), random.Random(RANK)
    lengths = [0, 1, 60, 125, 126, 900, 7000, 40_000]

    # See the manual on a CUDA-aware Open MPI's sends from the host to one's own device.
    to_self = ["device"] if not NO_GPU and comm._options.reads(gpus.current()) else places

    def message(values, places=places):
        """Somewhere, in some layout."""
        place, step = mine.choice(places), mine.choice([1, 2, -1] if len(values) else [1])
        whole = np.zeros(len(values) * abs(step), "u8")
        whole[::step] = values
        return put(whole, place)[::step]

    for turn in range(40):
        sent = [
            (plan.randrange(SIZE), plan.randrange(SIZE), plan.randrange(3), plan.choice(lengths))
            for _ in range(80)
        ]
        expected = [(i, *each) for i, each in enumerate(sent) if each[1] == RANK]
        targets = [message(np.zeros(max(lengths), "u8")) for _ in expected]
        early = mine.randint(0, len(targets))
        receives, sends = [comm.Irecv(each) for each in targets[:early]], []
        for i, (source, dest, tag, length) in enumerate(sent):
            if source == RANK:
                send = mine.choice([comm.Isend, comm.Issend, comm.Send_init])
                values = noise(length, "u8", [turn, i])
                sends.append(send(message(values, to_self if dest == RANK else places), dest, tag))
                if isinstance(sends[-1], Prequest | MPI.Prequest):
                    sends[-1].Start()
        statuses = [MPI.Status() for _ in targets]
        for target, status in zip(targets[early:], statuses[early:], strict=True):
            if mine.random() < 0.5:
                comm.Recv(target, status=status)
            else:
                comm.Mprobe().Recv(target, status)
        Request.Waitall(receives, statuses[:early])
        Request.Waitall(sends)

        for target, status in zip(targets, statuses, strict=True):
            due = next(each for each in expected if each[1] == status.source)
            expected.remove(due)
            i, _, _, tag, length = due
            assert (status.tag, status.Get_count(MPI.UINT64_T)) == (tag, length)
            values = get(target)
            assert np.array_equal(values[:length], noise(length, "u8", [turn, i]))
            assert not values[length:].any()
        comm.Barrier()


@needs_gpu
def test_one_start_for_small_and_large_device_messages(comm):
    arrays = [pair("device", length) for length in (3, LARGE, 500, 2 * LARGE)]
    requests = [comm.Recv_init(each[:, 1], PREVIOUS) for each in arrays]
    requests += [comm.Send_init(each[:, 0], NEXT) for each in arrays]
    Prequest.Startall(requests)
    Request.Waitall(requests)
    assert all(map(arrived, arrays))


@needs_gpu
@pytest.mark.parametrize("length", [8, 128, 5000, LARGE])
@pytest.mark.parametrize("steps", [(1, 1), (1, 2), (2, 1), (2, 2)], ids=str)
def test_device_messages_to_oneself(comm, steps, length):
    source, target = (put(np.full(2 * length, value), "device") for value in (1.0, 0.0))
    source, target = source[:: steps[0]][:length], target[:: steps[1]][:length]
    comm.Sendrecv(source, RANK, recvbuf=target)
    assert (get(target) == 1).all()


@needs_gpu
def test_device_layouts_of_every_kind(comm):
    import cupy

    def messages(rank):
        a, b = (put(noise((300, 70), dtype, rank), "device") for dtype in ("u8", "u2"))
        rows = np.random.default_rng(rank).permutation(300)[:200]
        return [
            convertor.Region(a.T[::-1]),
            a[5:],
            convertor.take(a, cupy.asarray(rows)),
            convertor.concat(a[:, 3], b[::2], convertor.take(a, cupy.asarray(rows[:9]))),
            [a, 2, dt.indexed(1 + rows % 7, 8 * rows, dt.SHORT_INT)],
        ]

    for turn in range(2):
        for ours, theirs in zip(messages(RANK), messages(PREVIOUS), strict=True):
            wanted = convertor.pack(theirs)
            target = cupy.zeros((len(wanted) // 2 + 4, 1 + turn), "u2")
            for _ in range(2):
                comm.Sendrecv(ours, NEXT, recvbuf=target[:, 0], source=PREVIOUS)
            assert cupy.array_equal(convertor.pack(target[:-4, 0]), wanted)
            assert not target[-4:].any() and not target[:, 1:].any()


@needs_gpu
@pytest.mark.parametrize("length", [100, LARGE])
@pytest.mark.parametrize("allocator", ["malloc_managed", "malloc_async"])
def test_memory_of_other_allocators(comm, allocator, length):
    import cupy

    with cupy.cuda.using_allocator(getattr(cupy.cuda, allocator)):
        array = pair("device", length)
    comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
    assert arrived(array)
