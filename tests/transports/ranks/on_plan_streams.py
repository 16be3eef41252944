"""Plans on CUDA memory, whose steps only queue work."""

import gc
import itertools
import threading
import time
import weakref
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from convertor.memcpy import gpus
from convertor.memory.pointer import host_bytes
from convertor.tables import Step
from tests.support.gpu import busy, stall
from tests.support.places import needs_cuda, put
from tests.support.plans import on_one_node, on_streams, world
from tests.transports.ranks.conftest import connect
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from tests.transports.ranks.on_plans import field, has_arrived, ring
from transports.node import pending
from transports.node.chunks import device_heap
from transports.node.mappings import mappings

pytestmark = [needs_cuda, on_one_node]


@on_streams
@pytest.mark.parametrize("op", [None, "max"])
def test_steps_are_only_queued(cupy, streams, place, via, op):
    u = put(field(RANK), place)
    plan = ring(u, via=via, op=op)
    assert SIZE == 1 or (via or "ipc") in plan.explain()
    with streams[0] as stream:
        for _ in range(2):  # the first round loads the kernels
            cupy.cuda.Device().synchronize()
            stall()
            for _ in range(5):
                u[:, 1:] += 10**4
                plan()
        assert not stream.done
        assert has_arrived(u, 10**5)


@on_streams
@pytest.mark.parametrize("named", [False, True])
def test_the_stream_may_change_between_calls(cupy, streams, place, via, named):
    u = put(field(RANK), place)
    plan = ring(u, via=via, stream=streams[0] if named else None)
    for step in range(1, 4):
        cupy.cuda.Device().synchronize()
        with streams[step % 2]:
            stall()
            u += 1
            plan.Start()
        with streams[1 - step % 2]:
            plan.Wait()
            assert has_arrived(u, step)


@on_streams
@pytest.mark.parametrize("op", [None, "max"])
def test_a_graph_replays_steps_among_others(cupy, streams, place, via, op):
    u, v = put(field(RANK), place), put(field(RANK), place)
    plan = ring(u, arrays=[u], via=via, op=op)

    def both():
        for each in u, v:
            each[:, 1:] += 10**4
            plan(each)

    cupy.cuda.Device().synchronize()
    with streams[0] as stream:
        both()
        stream.begin_capture()
        both()
        graph = stream.end_capture()
        for turn in range(20):
            if turn == 5 * RANK:
                stall()
            graph.launch() if turn % 4 else both()
        plan.Free()
        gc.collect()
        graph.launch()
        assert has_arrived(u, 22 * 10**4) and has_arrived(v, 22 * 10**4)


@pytest.mark.skipif(SIZE == 1, reason="it has no edge to another rank")
def test_a_capture_that_needs_the_host_says_so(cupy, streams):
    plan = ring(u := put(field(RANK), "device"), via="mpi")
    with streams[0] as stream:
        stream.begin_capture()
        with pytest.raises(BufferError, match=r"cannot capture.*the host takes part.*mpi"):
            plan.Start()
        stream.end_capture()
        plan()
        assert has_arrived(u)


@pytest.mark.torch
def test_tensors_go_on_pytorchs_stream_and_into_its_graphs(cupy):
    torch = pytest.importorskip("torch")
    u = torch.tensor(field(RANK), device="cuda")
    plan = ring(u)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        u += 1
        plan()
        assert has_arrived(u.cpu().numpy(), 1)
    side.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        u += 1
        plan()
    graph.replay(), graph.replay()
    assert has_arrived(u.cpu().numpy(), 3)


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
@pytest.mark.parametrize("captured", [False, True])
def test_cancel_releases_a_stream_whose_peer_never_comes(cupy, streams, plain, captured):
    plan = ring(put(field(RANK), "device"), via="ipc")  # on any other, rank 0 would wait for good
    plan()
    cupy.cuda.Device().synchronize()
    if RANK == 0:
        with streams[0] as stream:
            if captured:
                stream.begin_capture()
            plan(), plan()
            if captured:
                (graph := stream.end_capture()).launch(), graph.launch()
            assert not stream.done
            plan.Cancel()
            stream.synchronize()
    plain.Barrier()
    if RANK in (0, 1):
        with pytest.raises(Exception, match="cancelled"):
            plan()


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
def test_cancel_releases_a_stream_though_its_peer_raises_a_counter_later(cupy, streams, plain):
    plan = ring(put(field(RANK), "device"), via="ipc")
    plan()
    cupy.cuda.Device().synchronize()
    plain.Barrier()
    with streams[0] as stream:
        for _ in range(1 if RANK else 3):
            stall()
        for _ in range(1 if RANK else 2):
            plan()
        plain.Barrier()
        if RANK == 0:
            assert not stream.done
            plan.Cancel()
        stream.synchronize()
    plain.Barrier()


def hold_until(timeline, address, number):
    step = Step(0)
    step.number = number
    timeline.signal("wait", awaited=[address])(step)


@pytest.mark.parametrize("number", [1, 2**31, 2**32 - 2, 2**32 - 1, 0])
@pytest.mark.parametrize("ahead", [0, 1])
def test_a_stream_awaits_a_counter_that_wraps_around(streams, number, ahead):
    gpu, stream = gpus.current(), streams[0]
    words = np.frombuffer(host_bytes(pinned := gpu.pinned(8), 8), np.uint32)
    words[:] = (number - 1) % 2**32, 0
    timeline = gpu.timeline(stream, [], [], pending.add_ending)
    timeline.open()
    hold_until(timeline, pinned.address, number)
    timeline.close()
    time.sleep(0.02)  # for a wait that is wrong to end
    is_held = not stream.done
    words[0] = (number + ahead) % 2**32
    stream.synchronize()
    assert is_held


def test_device_memory_stays_flat_over_many_plans(cupy, plain):
    u, used = cupy.zeros((1 << 16, 3)), []
    heap = device_heap(gpus.current())
    for plans in 0, 40, 40, 40:  # the first shows what earlier tests have left
        for _ in range(plans):
            world().Exchange_init([(u[:, 0], NEXT)], [(u[:, 1], PREVIOUS)])()
        for _ in range(2):  # its peers unmap it, and then its owner gives it back
            cupy.cuda.Device().synchronize()
            gc.collect()
            plain.Barrier()
        used.append(sum(chunk.nbytes for chunk in heap.chunks))
    assert np.ptp(used[1:]) == 0 and used[1] - used[0] < 40 * u.nbytes // 4


@pytest.mark.parametrize("way", [transports.wrap, partial(connect, gpu_aware=False)])
def test_a_plan_maps_memory_where_freed_staging_is_still_mapped(cupy, plain, way):
    """By `connect`, or by a CUDA-aware MPI. The slots then get the same addresses."""
    comm = way(plain)
    for rows, part in itertools.product([40, 1000, 20_000, 1 << 19], [1, 4, 8]):
        u = cupy.ones((rows, 2))
        for view in [u, u[::2], u[::4]] * 3:
            comm.Sendrecv(view[:, 0], NEXT, recvbuf=view[:, 1], source=PREVIOUS)
            cupy.cuda.Device().synchronize(), comm.Barrier()
        pending.sweep(thorough=True), gc.collect(), comm.Barrier()
        u = u[: rows // part]
        u[:, 0] = RANK + 2
        plan = comm.Exchange_init([(u[:, 0], NEXT)], [(u[:, 1], PREVIOUS)])
        plan()
        assert (u[:, 1] == PREVIOUS + 2).all() and plan.explain().count("ipc") == 2
        plan.Free()
        for _ in range(2):
            gc.collect(), comm.Barrier()


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
@pytest.mark.parametrize("wait", ["load", "queue", "large queue"])
def test_mpi_goes_on_while_the_driver_would_block(cupy, plain, wait):
    """Rank 1 starts only once rank 0 has received its message."""
    count = 400 if wait == "large queue" else 1  # so many pieces take 32 kB of parameters
    u, large = cupy.ones((count, 3, 2, 3)), np.zeros(1 << 20)
    sends, receives = [(row[..., 0], NEXT) for row in u], [(row[..., 1], PREVIOUS) for row in u]
    plan = world().Exchange_init(sends, receives, via="ipc")
    plan()
    cupy.cuda.Device().synchronize()
    request = plain.Irecv(large, 1) if RANK == 0 else MPI.REQUEST_NULL
    plain.Barrier()
    if RANK == 1:
        time.sleep(0.3)
        plain.Ssend(large + 1, 0)
    for _ in range({"load": 1, "queue": 600, "large queue": 150}[wait]):
        plan()
    if wait == "load":
        gpus.current().compile(f'extern "C" __global__ void move(int *n) {{ *n = {id(u) % 999}; }}')
    assert request.Test() and (RANK or large.all())


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
def test_mpi_goes_on_in_a_long_wait_for_a_stream(cupy, streams, plain):
    """The stream waits for a word, which stands for work that needs the peer."""
    gpu, large, u = gpus.current(), np.zeros(1 << 20), cupy.ones((9, 2))
    words = np.frombuffer(host_bytes(pinned := gpu.pinned(8), 8), np.uint32)
    convertor.pack(u[:, 0], np.zeros(9))
    if RANK == 1:
        plain.recv(source=0), plain.Ssend(large, 0)
    if RANK == 0:
        words[:], request = 0, plain.Irecv(large, 1)
        timeline = gpu.timeline(streams[0], [], [], pending.add_ending)
        timeline.open(), hold_until(timeline, pinned.address, 1), timeline.close()
        plain.send(None, 1)
        threading.Timer(1, words.fill, [1]).start()
        convertor.pack(u[:, 0], np.zeros(9), stream=streams[0])
        assert request.Test()


def test_to_free_and_make_plans_waits_for_no_other_kernel(cupy, streams, plain):
    comm, u, array = connect(plain, gpu_aware=False), cupy.ones((9, 3)), cupy.ones((1 << 17, 2))
    plan = ring(u, via="ipc")
    plan(), convertor.copy(np.zeros(1 << 17), array[:, 0])
    for _ in range(2):  # which loads their kernels
        comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS), comm.Barrier()
    cupy.cuda.Device().synchronize(), gc.collect(), plain.Barrier()  # which unmaps what is idle
    pending.trim_soon(), pending.progress(False)  # so that no trim is due
    with busy(streams[1]), streams[0]:
        plan.Free()
        ring(field(RANK))(), ring(u, via="ipc").Free()
        comm.Sendrecv(array[:, 0], NEXT, recvbuf=array[:, 1], source=PREVIOUS)
        assert not streams[1].done


@pytest.mark.skipif(SIZE == 1, reason="it has no peer")
def test_a_chunk_is_freed_only_once_no_peer_maps_it(cupy, plain):
    def large_ones():
        return [each for each in device_heap(gpus.current()).chunks if each.nbytes > 90 << 20]

    u = cupy.ones((1 << 22, 3))
    ring(u)()
    cupy.cuda.Device().synchronize(), plain.Barrier()
    pending.sweep(thorough=True), plain.Barrier()
    for rank in range(SIZE):  # rank 1's chunk is mapped by rank 0, and rank 0's by the last
        if rank == RANK:
            pending.give_back_idle_memory()
            assert bool(large_ones()) == (RANK == 0)
        plain.Barrier()
    pending.give_back_idle_memory()
    assert not large_ones()
    assert not [each for each in mappings.by_key.values() if each.nbytes == 96 << 20]


def test_a_dropped_plan_keeps_its_staging_until_the_stream_has_read_it(cupy, streams):
    sent, u = np.arange(5000.0), cupy.zeros(5000)
    plan = world().Exchange_init([(sent, RANK)], [(u, RANK)], stream=streams[0])
    cupy.cuda.Device().synchronize()
    with busy(streams[0]):
        plan()
        del plan
        for _ in range(4):
            host_bytes(gpus.current().pinned(sent.nbytes), sent.nbytes).fill(255)
    streams[0].synchronize()
    assert np.array_equal(u.get(), sent)


def test_a_plan_and_its_stream_may_be_collected_together(cupy):
    u, stream = cupy.zeros(64), cupy.cuda.Stream(non_blocking=True)
    cycle = [world().Exchange_init([(u[:32], NEXT)], [(u[32:], PREVIOUS)], stream=stream), stream]
    cycle[0]()
    cycle.append(cycle)
    kept = weakref.ref(stream)
    del stream, cycle
    gc.collect()
    assert kept() is not None  # or the pending work would ask CUDA about a stream that has gone
    cupy.cuda.Device().synchronize()
    pending.sweep(thorough=True)
    assert kept() is None
