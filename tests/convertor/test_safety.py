"""Memory that moves, runs out or leaks, and threads that share it."""

import ctypes
import gc
import mmap
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import datatypes as dt
import transports
from tests.convertor.messages.test_messages import DLPack
from tests.support.places import HOST_AND_DEVICE, get, needs, noise, put, reinterpreted
from tests.support.processes import python

pytestmark = pytest.mark.mpi

HOLDERS = {
    "Region": convertor.Region,
    "Convertor": convertor.Convertor,
    "take": lambda array: convertor.take(array, [2, 0]),
    "concat": lambda array: convertor.concat(b"a", [array, dt.BYTE]),
    "segments": lambda array: next(convertor.Convertor(array).segments()),
    "packed": lambda array: convertor.pack([b"abc", dt.BYTE], array),
}


def over(owner):
    return np.ndarray(64, "u1", owner)  # which holds no export of its own


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("make", "produce", "move"),
    [
        (lambda: np.zeros(64, "u1"), lambda a: a, lambda a: a.resize(10**6, refcheck=False)),
        (lambda: np.zeros(64, "u1"), lambda a: a[3:], lambda a: a.resize(10**6, refcheck=False)),
        (lambda: np.zeros(64, "u1"), memoryview, lambda a: a.resize(10**6, refcheck=False)),
        (lambda: bytearray(64), over, bytearray.clear),
        (lambda: mmap.mmap(-1, 64), over, mmap.mmap.close),
    ],
    ids=["array", "view", "memoryview", "bytearray", "mmap"],
)
def test_held_memory_cannot_move(make, produce, move, holder):
    owner = make()
    holding = HOLDERS[holder](produce(owner))
    with pytest.raises((BufferError, ValueError)):
        move(owner)
    del holding
    move(owner)


@pytest.mark.torch
def test_a_host_tensor_outlives_being_set_anew():
    torch = pytest.importorskip("torch")
    tensor = torch.ones(1000)
    region = convertor.Region(tensor[::2])
    tensor.set_(torch.zeros(3))
    torch.zeros(1000)
    assert convertor.pack(region).view("f4").all()


@pytest.fixture(params=["tensor", "ctypes", "array of ctypes"])
def resizable(request):
    """64 bytes, and a call that moves them."""
    if request.param == "tensor":
        tensor = pytest.importorskip("torch").zeros(16)
        return tensor, lambda: tensor.resize_(10**6)
    owner = (ctypes.c_float * 16)()
    array = owner if request.param == "ctypes" else np.ctypeslib.as_array(owner)[:]
    return array, lambda: ctypes.resize(owner, 10**6)


def test_memory_that_cannot_be_held_is_checked_at_each_move(resizable):
    (array, resize), other = resizable, np.zeros(16, "f4")
    comm = transports.wrap(MPI.COMM_SELF)
    convertor.pack(array), convertor.unpack(other, array), convertor.copy(array, other)
    comm.Sendrecv(array, 0, recvbuf=other)
    regions = convertor.Region(array), convertor.concat(other[:8], [array, 8, "f"])
    resize()
    for region in regions:
        for call in (
            convertor.pack,
            lambda region: convertor.unpack(other, region, "sum"),
            lambda region: convertor.copy(np.zeros(16, "f4"), region),
            lambda region: list(convertor.Convertor(region).segments()),
            lambda region: convertor.Convertor(region, representation="external32").pack(other),
            lambda region: comm.Irecv(region),
        ):
            with pytest.raises(BufferError, match="resized"):
                call(region)


def test_a_freed_receive_into_a_resized_buffer_fails_no_other_call(resizable):
    (array, resize), comm = resizable, transports.wrap(MPI.COMM_SELF)
    comm.Irecv(convertor.take(array, [3, 0, 1])).Free()
    resize()
    with pytest.warns(RuntimeWarning, match="resized"):
        comm.Ssend(np.ones(3, "f4"), 0)


@pytest.mark.torch
def test_a_tensor_cannot_be_resized_under_the_numpy_views_that_are_handed_out():
    torch = pytest.importorskip("torch")
    for lend in (
        lambda t: convertor.pack(b"ab", t),
        lambda t: next(convertor.Convertor(t).segments())[0],
    ):
        lend(tensor := torch.zeros(4))
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.resize_(1000)


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_dropped_memory_is_not_reused(place):
    produce = DLPack if place == "host" else lambda array: array
    region = convertor.concat(produce(put(np.ones(10**5), place)), put(np.ones(10**5), place)[::2])
    gc.collect()
    others = [put(np.zeros(10**5), place) for _ in range(4)]
    assert get(convertor.pack(region)).view("f8").all() and others


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_threads_race_to_compile_and_use_the_same_types(place):
    original, interval = noise(4000), sys.getswitchinterval()
    array = put(original, place)

    def packs(datatype, region, offsets):
        messages = [region, [array, 1, datatype]]
        return all(np.array_equal(get(convertor.pack(m)), original[offsets]) for m in messages)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            for seed in range(20):
                places = 4 * np.random.default_rng(seed).permutation(900)
                datatype = dt.hindexed_block(1, places, dt.vector(2, 1, 2, dt.BYTE))
                shared = (
                    datatype,
                    convertor.Region(array, datatype),
                    (places[:, None] + [0, 2]).ravel(),
                )
                assert all(job.result() for job in [pool.submit(packs, *shared) for _ in range(6)])
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "place", [pytest.param(p, marks=needs(p)) for p in ("host", "device", "opencl")]
)
def test_running_out_of_memory(place):
    array = put(np.arange(4, dtype="u1"), place)
    vast = reinterpreted(array, (2**48, 4), "u1", (0, 1))
    sends = [transports.wrap(MPI.COMM_SELF, gpu_aware=aware).Isend for aware in (False, True)]
    for call in lambda: convertor.pack(vast), lambda: sends[0](vast, 0), lambda: sends[1](vast, 0):
        with pytest.raises(MemoryError):
            call()
        assert convertor.pack(array[::2], bytearray(2)).tolist() == [0, 2]


@pytest.mark.parametrize("place", HOST_AND_DEVICE)
def test_types_and_regions_leave_nothing_behind(place):
    """The `churn` benchmark does this a million times."""
    array, used = put(np.zeros((40, 4000), "u1"), place), []
    tracemalloc.start()
    for turn in range(3):  # the first fills the caches, which are bounded
        for i in range(1300 * turn + 2, 1300 * turn + 1302):
            record = dt.struct([1, 1], [0, 8], [dt.INT, dt.vector(2, 1, i, dt.BYTE)])
            convertor.Region(array, record, 1)
            convertor.Region(array[:, :i])
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[2] - used[1] < 0.5 * used[0] and len(gc.garbage) == 0


@pytest.mark.parametrize(
    ("missing", "program", "remedy"),
    [
        ("convertor.memcpy.host._engine", "import convertor", "pip install -e ."),
        ("cupy", "import convertor; convertor.Marker()", 'pip install "mpi-convertor[cuda12]"'),
        ("mpi4py.MPI", "import transports", 'pip install "mpi-convertor[openmpi]"'),
        ("mpi4py.MPI", "import datatypes; datatypes.to_mpi(int)", "mpi-convertor[mpich]"),
    ],
)
def test_what_is_missing_comes_with_its_install_command(missing, program, remedy):
    guarded = f"""
import sys
sys.modules[{missing!r}] = None
try: {program}
except Exception as error: print(error)
"""
    assert remedy in python(guarded, PYTHONWARNINGS="error::RuntimeWarning")
