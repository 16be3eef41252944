import ctypes
import functools
import gc
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import convertor
from convertor import Ring
from convertor.memory.pointer import Pointer
from convertor.ring.queues import new_queue
from tests.convertor.memcpy.test_cuda_source import compiles, nvrtc  # noqa: F401
from tests.support.places import get, needs_cuda, noise, put
from tests.support.processes import python

SOURCE = Path(__file__).with_name("ring_kernels.cu").read_text()
RECORD = np.dtype([("number", "u8"), ("square", "u8"), ("inverse", "u8")])
OK, TIMED_OUT, CLOSED, WRONG_SIZE, PUSHED = range(5)
u64, i32 = np.uint64, np.int32


@functools.cache
def kernels():
    import cupy

    module = cupy.RawModule(code=Ring.header() + SOURCE)
    return {name: module.get_function(name) for name in re.findall(r"KERNEL (\w+)\(", SOURCE)}


def launch(ring, name, blocks, threads, *arguments):
    outcome = put(np.zeros(5, u64), "device")
    ring.launch(kernels()[name], (blocks,), (threads,), (*arguments, outcome))
    return outcome


def numbers(batches):
    """Of records that are whole."""
    records = np.concatenate([np.empty(0, RECORD), *batches])
    n = records["number"]
    assert np.array_equal(records["square"], n * n) and np.array_equal(records["inverse"], ~n)
    return n


@pytest.mark.compiler
def test_the_header_compiles(nvrtc):  # noqa: F811
    assert compiles(nvrtc, Ring.header() + SOURCE)


@pytest.mark.parametrize("length", [1, 5000])
def test_the_hosts_ends_of_both_queues_beside_a_thread_that_plays_the_kernel(length):
    def memory(nbytes):
        block = noise(nbytes)
        return Pointer(block, block.ctypes.data)

    def words(address, count):
        return np.frombuffer((ctypes.c_uint64 * count).from_address(address), u64)

    gpu, dtype = SimpleNamespace(pinned=memory, upload=lambda _: memory(8)), np.dtype((u64, length))
    down, up = (new_queue(gpu, dtype, 7, sending=sending) for sending in (True, False))
    sent, received, done = noise((200, length), u64), [], 0

    def echo():
        for ticket in range(len(sent)):
            for slots, stamps, limit, *_ in down.fields, up.fields:
                while words(limit, 1)[0] <= ticket:
                    time.sleep(0)
                slot = words(slots, 7 * length).reshape(7, length)[ticket % 7]
                if slots == down.fields[0]:
                    record = slot.copy()
                else:
                    slot[:] = record
                words(stamps, 7)[ticket % 7] = ticket + 1

    threading.Thread(target=echo, daemon=True).start()
    while sum(map(len, received)) < len(sent):
        done += down.host.give(sent, done)
        if up.host.spin(1e-4):
            received.append(up.host.take(3))
    assert np.array_equal(np.concatenate(received), sent) and up.host.take(3) is None
    up.host.close(), down.host.close()
    assert down.host.give(sent, 0) == 0
    assert words(up.fields[2], 1)[0] == 2**63 + 207


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"dtype": object}, TypeError),
        ({"send_dtype": "V0"}, TypeError),
        ({"capacity": 0}, ValueError),
        ({"timeout": None}, ValueError),
        ({"timeout": -1}, ValueError),
        ({"timeout": "1"}, TypeError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        Ring(**{"dtype": "f4"} | arguments)


@needs_cuda
def test_ten_million_records_through_a_small_ring_with_a_slow_reader():
    with Ring(RECORD, 1000) as ring:
        outcome = launch(ring, "count", 40, 64, u64(10**7))
        batches = [(i % 500 or time.sleep(0.005), batch)[1] for i, batch in enumerate(ring)]
    seen = numbers(batches)
    assert np.array_equal(np.sort(seen), np.arange(10**7))
    assert (np.diff(seen[seen % 2560 == 7].astype(int)) > 0).all()  # one thread's are in order
    assert outcome.tolist() == [2560, 0, 0, 0, 10**7]


@needs_cuda
@pytest.mark.parametrize(("capacity", "blocks", "records"), [(1, 2, 2000), (4096, 3000, 10**6)])
def test_one_slot_and_more_blocks_than_fit(capacity, blocks, records):
    with Ring(RECORD, capacity) as ring:
        launch(ring, "count", blocks, 256, u64(records))
        assert np.array_equal(np.sort(numbers(ring)), np.arange(records))


@needs_cuda
def test_pushes_that_give_up_leave_no_hole():
    with Ring(RECORD, 16) as ring:
        outcome = launch(ring, "count_impatiently", 4, 32, u64(5000))
        assert np.array_equal(np.sort(numbers(ring)), np.arange(5000))
    assert outcome[OK] == 5000 and outcome[TIMED_OUT] > 0


@needs_cuda
def test_each_sent_record_reaches_one_thread():
    with Ring(RECORD, 100, send_dtype=u64) as ring, ThreadPoolExecutor(1) as pool:
        ring.send(0), ring.send([1, 2]), ring.send(np.arange(3, 9, dtype="u4")[::-1])
        outcome = launch(ring, "echo", 8, 32)
        sending = pool.submit(
            lambda: (ring.send(np.arange(9, 10**5, dtype=u64)), ring.finish_sending())
        )
        assert np.array_equal(np.sort(numbers(ring)), np.arange(10**5))
        sending.result()
        with pytest.raises(ValueError, match="closed"):
            ring.send(1)
    assert outcome[CLOSED] == 256


@needs_cuda
@pytest.mark.parametrize("nbytes", [65536, 1004, 77])
def test_blocks_move_large_records(nbytes):
    sent, spare = noise((500, nbytes)), put(np.zeros((6, nbytes), "u1"), "device")
    with Ring(("u1", nbytes), 16) as ring, ThreadPoolExecutor(1) as pool:
        launch(ring, "echo_blocks", 6, 128, spare, i32(nbytes))
        pool.submit(lambda: (ring.send(sent), ring.finish_sending()))
        received = np.concatenate(list(ring))
    assert sorted(map(bytes, ~received)) == sorted(map(bytes, sent))


@needs_cuda
@pytest.mark.parametrize("ending", ["deadline", "close"])
def test_a_kernel_ends_without_a_reader_and_what_it_pushed_is_kept(ending):
    ring = Ring(RECORD, 50, timeout=0.05 if ending == "deadline" else 50)
    outcome = launch(ring, "count", 10, 64, u64(10**6))
    first = []
    if ending == "deadline":
        ring.stream.synchronize()
    else:
        first.append(ring.receive())
        ring.close()
    with pytest.raises(TimeoutError, match="gave up") if ending == "deadline" else nullcontext():
        for batch in ring:
            first.append(batch)
    seen = numbers(first)
    assert outcome[TIMED_OUT if ending == "deadline" else CLOSED] == 640
    assert len(set(seen.tolist())) == len(seen) == outcome[PUSHED] > 0


@needs_cuda
@pytest.mark.parametrize("name", ["echo", "until_closed"])
def test_a_dropped_ring_is_closed(name):
    ring = Ring(RECORD, timeout=50, send_dtype=u64)
    outcome, stream = launch(ring, name, 2, 32), ring.stream
    del ring
    gc.collect()
    stream.synchronize()
    assert outcome[CLOSED] == 64


@needs_cuda
@pytest.mark.parametrize("end", ["del ring", "pass"], ids=["dropped", "at exit"])
def test_a_ring_that_is_not_closed_still_makes_its_copies(tmp_path, end):
    program = f"""
from tests.convertor.ring.test_ring import *
target = np.memmap({str(tmp_path / "target")!r}, "u1", "w+", shape=1000 << 12)
ring = Ring("u1")
ring.register(target), ring.register(put(np.ones(2 * target.size, "u1"), "device")[::2])
launch(ring, "ask", 10, 100, i32(0), u64(0), i32(1), u64(0), u64(1 << 12), i32(0))
ring.stream.synchronize()
{end}
"""
    python(program)
    assert np.fromfile(tmp_path / "target", "u1").all()


@needs_cuda
def test_garbage_from_before_the_launch_is_not_freed_while_the_kernel_waits():
    with Ring(RECORD, timeout=3, send_dtype=u64) as ring:
        cycle = [convertor.Mirror.zeros(1000)]  # freeing its pinned copy waits for all kernels
        cycle.append(cycle)
        gc.collect()  # so that only a full collection finds it
        del cycle
        launch(ring, "echo", 1, 1)
        gc.collect()
        ring.send(3)
        assert numbers([ring.receive()]).tolist() == [3]


@needs_cuda
def test_the_regions_of_a_closed_ring_go_with_it():
    array = np.zeros(3)
    alive = weakref.ref(array)
    with Ring("u1") as ring:
        ring.register(array)
    del ring, array
    assert alive() is None


@needs_cuda
def test_the_hosts_time_outs_and_mistakes():
    with Ring(RECORD, 4, send_dtype=u64) as ring:
        assert ring.receive() is None
        with pytest.raises(BrokenPipeError) as caught:
            ring.send(range(6))
        assert caught.value.sent == 4
        launch(ring, "until_closed", 1, 1)
        with pytest.raises(TimeoutError):
            ring.receive(0.01)
        with pytest.raises(TimeoutError):
            ring.send(1, timeout=0)
        with pytest.raises(TypeError, match="cast"):
            ring.send(np.ones(2))
        with pytest.raises(RuntimeError, match="before the launch"):
            ring.register(np.zeros(3))
    with pytest.raises(ValueError, match="closed"):
        launch(ring, "until_closed", 1, 1)
    with Ring("u8") as ring:
        outcome = launch(ring, "count", 1, 1, u64(1))
        assert not list(ring) and outcome[WRONG_SIZE] == 1


@needs_cuda
@pytest.mark.parametrize("host", ["host", "pinned"])
@pytest.mark.parametrize("step", [1, 3], ids=["contiguous", "strided"])
@pytest.mark.parametrize("length", [1001, 600_001])
def test_a_kernel_fetches_and_stores_while_the_host_does_something_else(host, step, length):
    values = noise((5, length * step), "i4")
    source, target, row = put(values, host), put(0 * values, host), put(values[0], "device")
    with Ring("u1") as ring:
        assert [ring.register(each[..., ::step]) for each in (source, row, target)] == [0, 1, 2]
        outcome = launch(ring, "double_rows", 1, 256, i32(5), i32(length), row, i32(step))
        ring.stream.synchronize()
    assert outcome[OK] == 1 and np.array_equal(target[:, ::step], 2 * values[:, ::step])


@needs_cuda
@pytest.mark.parametrize("waiting", [0, 1])
@pytest.mark.parametrize("nbytes", [0, 7])
@pytest.mark.parametrize("view", [np.transpose, np.ravel])
def test_whole_regions_and_many_odd_fragments_on_the_device(view, nbytes, waiting):
    values = noise((70, 150), "u2")
    source, target = put(values, "device"), put(np.zeros(values.size, "u2"), "device")
    with Ring("u1") as ring:
        ring.register(view(source)), ring.register(target)
        shape = (30, 100) if nbytes else (1, 1)
        outcome = launch(
            ring, "ask", *shape, i32(1), u64(0), i32(0), u64(0), u64(nbytes), i32(waiting)
        )
        assert not list(ring)
        assert outcome[OK] == np.prod(shape) and np.array_equal(get(target), view(values).ravel())


@needs_cuda
@pytest.mark.parametrize(
    ("asked", "error", "text"),
    [
        ((3, 0, 0, 0, 0), IndexError, "region 3"),
        ((0, 0, -1, 0, 0), IndexError, "region -1"),
        ((0, 0, 1, 0, 0), ValueError, "another size"),
        ((0, 99, 1, 0, 2), IndexError, "bytes 99 to 101"),
        ((0, 4, 0, 0, 5), ValueError, "overlap"),
        ((2, 0, 0, 0, 1), BufferError, "read-only"),
    ],
)
def test_a_bad_request_closes_the_ring_and_is_raised(asked, error, text):
    with Ring("u1") as ring:
        for message in put(np.zeros(100, "u1"), "device"), np.zeros(50, "u1"), b"abc":
            ring.register(message)
        arguments = (
            kind(value) for kind, value in zip((i32, u64, i32, u64, u64), asked, strict=True)
        )
        outcome = launch(ring, "ask", 1, 1, *arguments, i32(1))
        with pytest.raises(error, match=text):
            list(ring)
    assert outcome[CLOSED] == 1


@needs_cuda
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_host_that_is_interrupted_or_killed_leaves_the_gpu_usable(number):
    program = """
from tests.convertor.ring.test_ring import *
ring = Ring(RECORD, timeout=50, send_dtype=u64)
ring.register(put(np.zeros(3), "device"))
launch(ring, "echo", 2, 32)
print(flush=True)
list(ring)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=Path(__file__).parents[3],
    ) as job:
        assert job.stdout.readline() == b"\n"
        job.send_signal(number)
        assert job.wait(30) == -number
    assert get(convertor.pack(put(np.ones(4, "u1"), "device")[::2])).tolist() == [1, 1]


@needs_cuda
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_a_kernel_that_nvcc_builds_and_launches(tmp_path):
    starter = """
extern "C" void start(const Ring* ring, cudaStream_t stream, u64* outcome) {
    count<<<4, 32, 0, stream>>>(*ring, 5000, outcome);
}"""
    (tmp_path / "k.cu").write_text(f"#include <convertor_ring.cuh>\n{SOURCE}{starter}")
    options = ["-shared", "-Xcompiler=-fPIC", "-arch=native", f"-I{Ring.include_dir}"]
    subprocess.run(["nvcc", *options, "k.cu", "-o", "k.so"], cwd=tmp_path, check=True)
    outcome = put(np.zeros(5, u64), "device")
    with Ring(RECORD, 64) as ring:
        addresses = ring.handle.ctypes.data, ring.stream.ptr, outcome.data.ptr
        ctypes.CDLL(str(tmp_path / "k.so")).start(*map(ctypes.c_void_p, addresses))
        assert np.array_equal(np.sort(numbers(ring)), np.arange(5000))


def test_a_ring_refuses_blocking_launches_at_once(monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    with pytest.raises(RuntimeError, match="CUDA_LAUNCH_BLOCKING"):
        Ring("i8")
