"""What the host module promises beyond the right bytes: gaps, bounds and threads."""

import ctypes
import mmap
import sys
import threading

import numpy as np
import pytest

import convertor
from convertor.memcpy.host import engine
from tests.support.checks import check_view, cuts
from tests.support.places import HOST_PATHS, noise
from tests.support.processes import python

on_every_path = pytest.mark.parametrize("route", HOST_PATHS, indirect=True)
PAGE = mmap.PAGESIZE


def fenced(nbytes):
    """Whole pages of random bytes, between two that fault when touched."""
    pages = np.frombuffer(mmap.mmap(-1, nbytes + 2 * PAGE), np.uint8)
    for fence in pages[:PAGE], pages[-PAGE:]:
        address = ctypes.c_void_p(fence.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    pages[PAGE:-PAGE] = noise(nbytes)
    return pages[PAGE:-PAGE]


@on_every_path
def test_no_access_strays_past_either_buffer(route):
    user, packed = fenced(4 * PAGE), fenced(4 * PAGE)
    for length in 1, 2, 3, 4, 8, 12, 24, 65, 300:
        for stride in length, length + 1, 2 * length, 3 * length + 5:
            most = (len(user) - length) // stride + 1
            for count in min(37, most), most:
                span = (count - 1) * stride + length
                for offset in 0, len(user) - span:
                    rows = np.ndarray((count, length), "u1", user, offset, (stride, 1))
                    for view in rows, rows[::-1], rows.T:
                        for out in packed[: view.size], packed[-view.size :]:
                            assert convertor.pack(view, out).tobytes() == view.tobytes()
                            convertor.unpack(out, view)


@on_every_path
@pytest.mark.parametrize("length", [1, 4, 28, 300])
def test_an_unpack_leaves_gaps_to_another_thread(route, length):
    """An unpack that read a gap and wrote it back would sooner or later undo the other's write."""
    rows, lost = np.zeros((2**18 // length, 2, length), "u1"), []

    def keep_unpacking(mine):
        for value in range(1, 150):
            convertor.unpack(np.full(mine.size, value, "u1"), mine)
            lost.append((mine != value).any())

    threads = [threading.Thread(target=keep_unpacking, args=[rows[:, i]]) for i in (0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert lost == [False] * 298


@on_every_path
@pytest.mark.parametrize("scale", [1, 2**6, 2**14], ids=["cached", "prefetched", "streamed"])
def test_tiles_of_any_axes(route, scale):
    engine.use(route.vectors, scale)
    for seed in range(120):
        rng = np.random.default_rng([seed, scale])
        shape = np.ceil(40_000 ** rng.dirichlet([2] * rng.integers(2, 7))).astype(int)
        steps = rng.choice([1, 1, 1, 1, -1, 2, -3], len(shape))
        window = tuple(slice(int(n > 3 and rng.random() < 0.2), None) for n in shape)
        axes, dtype = rng.permutation(len(shape)), ["u1", "u2", "u4", "u8", "c16", "V12"][seed % 6]

        def view(array, window=window, steps=steps, axes=axes):
            return array[window][tuple(slice(None, None, step) for step in steps)].transpose(axes)

        check_view(route, shape, dtype, view, shift=seed % 3 * 4)
        check_view(route, shape, dtype, view, fragments=lambda size: cuts(size, size, 2))
    engine.use(route.vectors, 2**14)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("threads", [1, 3])
def test_threads_start_only_for_large_copies(threads):
    program = """
import os, numpy, convertor
array, before = numpy.ones((2048, 2048)), len(os.listdir("/proc/self/task"))
for view in array[:100, :100], array[:, :1024], array[:, 1024:]:
    convertor.pack(view)
    print(len(os.listdir("/proc/self/task")) - before)
"""
    started = python(program, CONVERTOR_THREADS=str(threads)).split()
    assert list(map(int, started)) == [0, threads - 1, threads - 1]


def test_a_child_that_is_forked_amid_threads_packs_with_threads_of_its_own():
    program = """
import os, signal, threading, numpy, convertor, datatypes as dt
view = numpy.arange(2.0**20)[::2]

def work():
    region = convertor.Region(view.base, dt.indexed([1, 2], [5, 0], "f8"), 1)
    convertor.Convertor(region, representation="external32").unpack(b"abc")
    return convertor.pack(view[9:]).tobytes() == view[9:].tobytes()

def keep_working():
    while work():
        pass

for _ in range(3):
    threading.Thread(target=keep_working, daemon=True).start()
for _ in range(40):
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(not work())
    assert os.wait()[1] == 0
print("done", flush=True)
os._exit(0)
"""
    assert python(program, CONVERTOR_THREADS="2", PYTHONWARNINGS="ignore") == "done\n"


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5"])
def test_a_bad_thread_count_moves_nothing(monkeypatch, text):
    monkeypatch.setenv("CONVERTOR_THREADS", text)
    out = np.zeros(2**21)
    with pytest.raises(ValueError, match=f"CONVERTOR_THREADS.*{text}"):
        convertor.pack(np.ones(2**22)[::2], out)
    assert not out.any()


REPEATS = {
    "random": lambda: np.random.default_rng(0).integers(0, 5000, 5000),
    "one": lambda: np.full(300, 7),
    "regular": lambda: np.array([0, 2, 2, 4]),
    "sorted": lambda: np.arange(3000) // 3,
    "none": lambda: np.random.default_rng(0).permutation(5000),
}


@on_every_path
@pytest.mark.parametrize("repeats", REPEATS)
def test_the_last_value_for_an_index_wins(route, repeats, monkeypatch):
    monkeypatch.setenv("CONVERTOR_THREADS", "4")
    indices, got, wanted = REPEATS[repeats](), np.zeros((5000, 3), "u8"), np.zeros((5000, 3), "u8")
    region, half = convertor.take(got, indices), len(indices) // 2
    halves = convertor.concat(*(convertor.take(got, each) for each in np.split(indices, [half])))
    external = convertor.Convertor(region, representation="external32")
    for seed, write in enumerate(
        3 * [lambda values: convertor.unpack(values, region)]
        + [
            lambda values: convertor.unpack(values, halves),
            lambda values: convertor.copy(region, values[::-1].copy()[::-1]),
            lambda values: convertor.copy(halves, values),
            lambda values: external.unpack(values.astype(">u8")),
        ]
    ):
        wanted[indices] = values = noise((len(indices), 3), "u8", seed)
        write(values)
        assert np.array_equal(got, wanted)


def test_threads_unpack_only_where_no_place_has_two_values():
    program = """
import os, numpy, convertor
array, before = numpy.zeros((40000, 16)), len(os.listdir("/proc/self/task"))
order = numpy.random.default_rng(0).permutation(40000)
for indices in order // 2, order:
    region = convertor.take(array, indices)
    for _ in range(2):
        convertor.unpack(numpy.ones(array.size), region)
    print(len(os.listdir("/proc/self/task")) - before)
"""
    assert python(program, CONVERTOR_THREADS="2").split() == ["0", "1"]
