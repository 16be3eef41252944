"""What `connect` adds to `wrap`."""

import pickle
import threading
import time

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.support.places import GPU, get, needs_gpu, noise, put
from tests.support.plans import NODES, committed
from tests.transports.ranks.on_messages import NEXT, PARTNER, PREVIOUS, RANK, SIZE, everywhere
from tests.transports.ranks.on_semantics import LARGE, arrived, pair, poll
from transports import Request
from transports.connected import arena, channel, direct, pipelined
from transports.node import pending

pytestmark = pytest.mark.connect

NEAR = NODES[NEXT] == NODES[RANK]


@pytest.fixture(params=["1", "0"], ids=["same-node", "pipelined"])
def routed(request, plain, monkeypatch):
    """A communicator on which every message of over 1000 bytes takes a route."""
    monkeypatch.setenv("CONVERTOR_EAGER_BYTES", "1000")
    monkeypatch.setenv("CONVERTOR_SAME_NODE", request.param)
    monkeypatch.setenv("CONVERTOR_FRAGMENT_BYTES", "5000")
    comm = transports.connect(plain)
    yield comm
    comm.Barrier()
    comm.Free()


def protocol(comm, message, peer=NEXT):
    return comm.explain(message, peer).split()[1].rstrip(":")


def nothing_is_unread(comm):
    comm.Barrier()
    if direct.keeper.is_needed_by_peer() or arena.own().unread():
        return False
    deadline = time.monotonic() + 20  # the barrier may overtake MPI's word that a fragment arrived
    while pipelined.keeper.is_needed_by_peer():
        if time.monotonic() > deadline:
            return False
    return not channel.channel_of(comm).peers.early  # where looking puts what nobody received


def test_a_payload_is_unread_until_it_is_received(routed):
    array = pair()
    routed.Send(array[:, 0], RANK)
    assert not nothing_is_unread(routed)
    routed.Recv(array[:, 1])
    assert (array[:, 1] == RANK + 1).all() and nothing_is_unread(routed)


def test_its_messages_never_match_those_of_the_original(plain):
    comm, received = transports.connect(plain), np.zeros(2)
    sends = [plain.Isend(np.ones(1), NEXT), comm.Isend(np.full(1, 2.0), NEXT)]
    comm.Recv(received[:1], PREVIOUS), plain.Recv(received[1:], PREVIOUS)
    MPI.Request.Waitall(sends)
    assert received.tolist() == [2, 1]
    comm.Free()


def test_explain_is_kept_by_all_that_is_derived(plain):
    comm = transports.connect(plain)
    for each in comm, transports.wrap(comm, order="F"), comm.Dup(), comm.Create_cart([SIZE]):
        text = each.explain(np.zeros((4, 2))[:, 0], NEXT)
        assert text.startswith("protocol eager:") and "repeat 4 times" in text
    with pytest.raises(MPI.Exception):
        comm.explain(b"", SIZE)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(comm)


def test_a_route_is_taken_where_it_pays(plain):
    comm, array, status = transports.connect(plain), pair(), MPI.Status()
    wide = np.zeros((1 << 16, 32)).T
    assert protocol(comm, array[:, 0]) == ("shared" if NEAR else "pipelined")
    for message in array, array[:1000, 0], convertor.Region(wide):
        assert protocol(comm, message) == "eager"
    for turn in 0, 1:
        if turn == RANK % 2:
            comm.Send(array[:, 0], PARTNER, 3)
        else:
            comm.Recv(array[:, 1], status=status)
    assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (PARTNER, 3, LARGE)
    assert (array[:, 1] == PARTNER + 1).all() and nothing_is_unread(comm)


@needs_gpu
def test_device_messages_go_directly_once_the_peer_has_mapped_a_sample(plain):
    comm, array = transports.connect(plain, gpu_aware=False), pair("device")
    for _ in range(2):
        comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
        comm.Barrier()
    assert protocol(comm, array[:, 0]) == ("direct" if NEAR and GPU == "cuda" else "pipelined")
    for place in "device", "host":
        for op in None, "sum":
            target = pair(place)
            comm.Sendrecv(array[:, 0], NEXT, recvbuf=target[:, 1], source=PREVIOUS, op=op)
            assert arrived(target)
    assert nothing_is_unread(comm)


RECEIVES = {
    "dense": lambda a: a[:600],
    "strided": lambda a: a[::2],
    "transposed": lambda a: convertor.Region(a.reshape(-1, 4)[:75_000].T),
    "take": lambda a: convertor.take(a, np.arange(600)[::-1]),
    "concat": lambda a: convertor.concat(a[:1, 1:], a[:1, :1], a[1:1197:2], a[-2, 2:], a[-1:, :2]),
}


@everywhere
@pytest.mark.parametrize("source", ["host", "same"])
@pytest.mark.parametrize("op", [None, "sum"])
@pytest.mark.parametrize("view", RECEIVES.values(), ids=RECEIVES)
def test_any_receive_takes_a_payload(routed, place, source, op, view):
    def values(rank):
        return noise((300_000, 2), "u8", rank)

    target, wanted = put(np.ones((1201, 500), "u8"), place)[:1200], np.ones((1200, 500), "u8")
    sent = put(values(RANK), place if source == "same" else source)[:-7, 0]
    routed.Sendrecv(sent, NEXT, recvbuf=view(target), source=PREVIOUS, op=op)
    part = np.append(values(PREVIOUS)[:-7, 0], np.array([op is None] * 7, "u8"))
    convertor.unpack(part, view(wanted), op=op)
    assert np.array_equal(get(target), wanted) and nothing_is_unread(routed)


@everywhere
@pytest.mark.parametrize("room", [0, 2, 100, LARGE - 1])
@pytest.mark.parametrize("complete", [Request.Waitall, Request.Waitany, poll])
def test_a_payload_that_does_not_fit_is_marked_as_read(routed, place, room, complete):
    array = pair(place)
    send = routed.Isend(array[:, 0], NEXT)
    with pytest.raises(MPI.Exception) as error:
        complete([routed.Irecv(array[:room, 1], PREVIOUS)])
    assert (error.value.__cause__ or error.value).Get_error_class() == MPI.ERR_TRUNCATE
    send.Wait()
    assert not get(array)[:, 1].any() and nothing_is_unread(routed)


@pytest.mark.parametrize("probes", [False, True])
@pytest.mark.parametrize("receive", [lambda c: c.recv(), lambda c: c.irecv().wait()])
def test_a_payload_is_no_object_and_stays(routed, receive, probes):
    array = pair()
    routed.Send(array[:, 0], NEXT, 5)
    assert not probes or routed.Probe()
    with pytest.raises(TypeError, match="not an object"):
        receive(routed)
    routed.Recv(array[:, 1], status=(status := MPI.Status()))
    assert (status.source, status.tag, status.count) == (PREVIOUS, 5, 8 * LARGE)
    assert arrived(array) and nothing_is_unread(routed)


def test_a_payload_stays_also_once_it_has_been_matched(routed):
    array, early = pair(), routed.irecv(tag=5)
    routed.Barrier()
    routed.Send(array[:, 0], NEXT, 5), routed.Send(array[:, 0], NEXT, 6)
    matched = routed.mprobe(tag=6)
    for receive in early.wait, matched.recv, matched.irecv:
        with pytest.raises(TypeError, match="not an object"):
            receive()
    for receive in matched.Recv, lambda view: routed.Recv(view, PREVIOUS, 5):
        array[:, 1] = 0
        receive(array[:, 1])
        assert arrived(array)
    assert nothing_is_unread(routed)


def test_probes_keep_the_order_of_what_they_take(routed):
    texts = [bytes(n) for n in range(channel.LENGTH - 25, channel.LENGTH)]
    array, lookalike, status = pair(), noise(channel.LENGTH), MPI.Status()
    sends = [routed.isend(text, NEXT, 1) for text in texts]
    sends += [
        routed.Isend(m, NEXT, tag) for tag, m in enumerate([lookalike] * 2 + [array[:, 0]], 2)
    ]
    sends += [routed.isend("last", NEXT, 1), routed.Isend(array[:900, 0], NEXT, 4)]
    for tag, nbytes in (4, 8 * LARGE), (3, channel.LENGTH), (4, 8 * LARGE):
        assert routed.Probe(tag=tag, status=status) and status.count == nbytes
    assert [routed.irecv().wait() if len(text) % 2 else routed.recv() for text in texts] == texts
    got = np.zeros((2, 300), "u1")
    persistent = routed.Recv_init(got[0])
    persistent.Start(), persistent.Wait(status)
    assert (status.tag, status.count) == (2, channel.LENGTH)
    routed.Isendrecv(None, MPI.PROC_NULL, recvbuf=got[1]).Wait(status)
    assert (status.source, status.tag) == (PREVIOUS, 3)
    assert (got[:, : channel.LENGTH] == lookalike).all()
    assert Request.Waitany([routed.Irecv(array[:, 1])], status) == 0
    assert status.count == 8 * LARGE and arrived(array) and routed.recv() == "last"
    routed.Recv(array[:, 1], status=status)
    assert status.count == 7200 and not routed.Iprobe()
    MPI.Request.Waitall(sends)


def test_the_handle_never_meets_a_descriptor(routed):
    array, got = pair(), np.zeros(1)
    routed.Send(array[:, 0], NEXT)
    MPI.Intracomm(routed).Sendrecv(np.ones(1), NEXT, recvbuf=got)
    routed.Recv(array[:, 1])
    assert got == 1 and arrived(array)


@pytest.mark.parametrize("call", ["Fence", "Open"])
@pytest.mark.parametrize("blocked", ["sender", "receiver"])
def test_a_rank_may_block_anywhere(routed, plain, tmp_path, call, blocked):
    array, window = pair(), MPI.Win.Allocate(8, comm=plain)
    path = str(plain.bcast(tmp_path) / "file")
    send, receive = (array[:, 0], PARTNER), (array[:, 1], PARTNER)
    if blocked == "sender":
        request = routed.Isend(*send) if RANK % 2 else routed.Recv(*receive)
    else:
        request = routed.Send(*send) if RANK % 2 else routed.Irecv(*receive)
    if call == "Fence":
        window.Fence()
    else:
        MPI.File.Open(plain, path, MPI.MODE_CREATE | MPI.MODE_WRONLY).Close()
    assert request is None or request.Wait()
    assert RANK % 2 or (array[:, 1] == PARTNER + 1).all()
    window.Free()


@pytest.mark.parametrize("count", [4, 64])
def test_synchronous_sends_keep_their_places_among_descriptors(routed, count):
    got = np.zeros((count, 4000))
    requests = [routed.Irecv(row, PREVIOUS, 5) for row in got]
    for i in range(count):
        requests.append((routed.Isend if i % 2 else routed.Issend)(np.full(4000, i + 0.0), NEXT, 5))
    Request.Waitall(requests[::-1])
    assert (range(count) == got.T).all()


@everywhere
def test_a_sender_that_runs_ahead_reaches_the_cap_and_then_waits(routed, plain, place):
    array, count = pair(place, 5 << 18), 28
    if RANK == 0:
        sends = [routed.Isend(array[:, 0], 1, tag) for tag in range(count)]
        assert sends[0].Wait() and not sends[-1].Test()
    plain.Barrier()
    for tag in range(count if RANK == 1 else 0):
        routed.Recv(array[:, 1], 0, status=(status := MPI.Status()))
        assert status.tag == tag and (tag % 9 or arrived(array))
    assert RANK or MPI.Request.Waitall(sends)
    assert nothing_is_unread(routed)


@pytest.mark.slow
def test_thousands_of_posted_receives(routed):
    got = np.zeros((5000, 4))
    requests = [routed.Irecv(row, RANK) for row in got]
    for i in range(len(got)):
        routed.Send(np.full(4, i + 0.0), RANK)
    Request.Waitall(requests)
    assert (range(len(got)) == got.T).all()


def test_a_persistent_send_chooses_at_each_start(routed, monkeypatch):
    array = pair()
    requests = [routed.Send_init(array[:, 0], NEXT), routed.Recv_init(array[:, 1], PREVIOUS)]
    for most in 18, 0, 18:
        monkeypatch.setattr(pipelined, "MOST_MESSAGES", most)
        array[:, 1] = 0
        transports.Prequest.Startall(requests)
        requests[0].Cancel() if most else None
        Request.Waitall(requests, statuses := [])
        assert arrived(array) and not statuses[0].Is_cancelled()


def test_a_freed_receive_takes_its_payload(routed):
    array = pair()
    routed.Irecv(array[:, 1], PREVIOUS).Free()
    routed.Send(array[:, 0], NEXT)
    routed.sendrecv(None, NEXT, 1, source=PREVIOUS, recvtag=1)
    assert arrived(array)


@pytest.mark.skipif(MPI.Query_thread() < MPI.THREAD_MULTIPLE, reason="this MPI has no threads")
def test_threads_that_probe_beside_threads_that_receive(routed):
    def exchange(tag):
        for turn in range(30):
            array = pair(length=200 + 9000 * (turn % 3))
            send = routed.Isend(array[:, 0], NEXT, tag)
            if tag % 2:
                routed.Probe(PREVIOUS, tag, status := MPI.Status())
                sizes.append(status.count == array[:, 0].nbytes)
            routed.Recv(array[:, 1], PREVIOUS, tag), send.Wait()
            sizes.append(arrived(array))

    sizes, threads = [], [threading.Thread(target=exchange, args=[tag]) for tag in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sizes == [True] * 180


def test_idle_staging_is_given_back(plain):
    comm, array = transports.connect(plain), pair()
    pending.give_back_idle_memory(), plain.Barrier()  # so that both ends leave remembered plans
    pending.give_back_idle_memory()
    before = committed()
    comm.Sendrecv(array[:, 0], RANK, recvbuf=array[:, 1], source=RANK)
    assert committed() - before >= array[:, 0].nbytes
    send = comm.Isend(array[:20_000, 0], RANK)
    pending.trim(time.monotonic())
    assert committed() - before < 1 << 19
    comm.Recv(got := np.zeros(20_000), RANK), send.Wait()
    assert (got == RANK + 1).all()


def test_a_bad_setting_of_one_rank_raises_on_all(plain, monkeypatch):
    monkeypatch.setenv("CONVERTOR_SAME_NODE", "1" if RANK else "maybe")
    with pytest.raises(ValueError, match="rank 0, CONVERTOR_SAME_NODE"):
        transports.connect(plain)
