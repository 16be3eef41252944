"""Which threads and streams a section waits for."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from convertor import Mirror
from tests.convertor.mirror.test_mirror import each_strategy, on_devices, zeros
from tests.support.places import (
    QUEUE,
    get,
    needs_gpu,
)


@on_devices
@each_strategy
def test_threads_exclude_each_other(place, strategy):
    mirror, inside, clashes = zeros(place, 5000, strategy), [], []

    def work(side, mode):
        for _ in range(25):
            with getattr(mirror, side)(mode) as array:
                inside.append(mode)
                time.sleep(0.0002)
                clashes.extend([inside[:]] * (len(now := inside[:]) > 1 and "rw" in now))
                if mode == "rw":
                    array += 1
                else:
                    assert len(set(get(array).tolist())) == 1
                inside.remove(mode)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, ["host", "device"] * 3, ["rw"] * 4 + ["r"] * 2))
    assert not clashes and (mirror[:] == 100).all()


@on_devices
def test_readers_share_and_a_thread_never_waits_for_itself(place):
    mirror, together = zeros(place), threading.Barrier(3, timeout=30)

    def read(side):
        with getattr(mirror, side)("r"):
            together.wait()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(read, ["host", "host", "device"]))
        with mirror.host("r"):
            writer = pool.submit(mirror.__setitem__, 0, 1)
            while not mirror._exclusion._waiting_writers:
                time.sleep(0.001)
            assert not mirror[0].any() and not writer.done()
    for outer, inner in ("r", "w"), ("w", "r"), ("rw", "rw"):
        with mirror.host(outer, 8) as row:
            if outer != "r":
                row[...] = 0
            with pytest.raises(RuntimeError, match="wait for itself"), mirror.device(inner):
                pass
    assert mirror[0].all()


@contextmanager
def busy_stream(place):
    """A stream, and a call that holds it up for a while or until the block ends."""
    if place == "device":
        import cupy

        from tests.support.gpu import spin_kernel

        stream = cupy.cuda.Stream(non_blocking=True)
        yield stream, lambda: spin_kernel()((1,), (1,), (), stream=stream), lambda: stream.done
        stream.synchronize()
        return
    import pyopencl as cl

    queue, gate = cl.CommandQueue(QUEUE.context), cl.UserEvent(QUEUE.context)
    timer = threading.Timer(0.3, gate.set_status, [cl.command_execution_status.COMPLETE])
    hold = lambda: (cl.enqueue_barrier(queue, wait_for=[gate]), timer.start())  # noqa: E731
    yield queue, hold, lambda: gate.command_execution_status == 0
    timer.join()


@on_devices
@each_strategy
def test_the_host_waits_for_earlier_sections_and_nothing_else(place, strategy):
    mirror = zeros(place, 1000, strategy)
    for value in 1, 2:  # the first round loads the kernels
        with busy_stream(place) as (stream, hold, _):
            with mirror.device("rw", stream=stream) as array:
                hold()
                array += 1
            assert (mirror[:] == value).all()
    with busy_stream(place) as (stream, hold, is_idle):
        with mirror.device("rw", stream=stream) as array:
            array += 1
        hold()
        assert (mirror[:] == 3).all() and not is_idle()
    with busy_stream(place) as (stream, hold, is_idle):
        with mirror.device("r", stream=stream) as array:
            hold()
            seen = array + 0
        mirror[:] = 4
        mirror.prefetch(to="device")
        assert (get(seen) == 3).all()


@needs_gpu
def test_the_current_stream_is_not_waited_for_either():
    import cupy

    from tests.support.gpu import stall

    mirror = Mirror(cupy.ones((100, 100))[:, ::2])
    assert mirror[3].all()
    with mirror.device("rw"):
        pass
    stall()
    assert mirror[:].all() and not cupy.cuda.get_current_stream().done


@pytest.mark.torch
@needs_gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_section_makes_a_stream_of_any_kind_current(library):
    import cupy

    torch = pytest.importorskip("torch")
    mirror = Mirror(cupy.zeros(5) if library == "cupy" else torch.zeros(5, device="cuda"))
    ours, theirs = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    for stream, handle in (
        (ours, ours.ptr),
        (ours.ptr, ours.ptr),
        (theirs, theirs.cuda_stream),
        (0, 0),
        (None, 0),
    ):
        mirror[0] += 1
        with mirror.device("rw", stream=stream) as array:
            current = {
                "cupy": cupy.cuda.get_current_stream().ptr,
                "torch": torch.cuda.current_stream().cuda_stream,
            }
            assert current[library] == handle
            array += 1
    assert mirror[:].tolist() == [10, 5, 5, 5, 5]


@on_devices
def test_threads_read_a_mapped_mirror_at_once(place):
    mirror = zeros(place, 16, "mapped")
    mirror[3] = 1
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: sum(mirror[3] for _ in range(500)), range(4))) == [500] * 4
