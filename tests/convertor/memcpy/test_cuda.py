"""What only a GPU can show: the order of streams, lifetimes, and the number of launches."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convertor
import datatypes as dt
from convertor.memcpy import gpus
from tests.support.checks import cuts
from tests.support.gpu import DLPack, Interface, stall
from tests.support.places import GPU, get, needs_cuda, needs_gpu, noise, put
from tests.support.processes import python

pytestmark = needs_gpu
N = 1000


@pytest.mark.parametrize("late", ["producer", "move"])
@pytest.mark.parametrize("produce", [lambda array, stream: array, Interface, DLPack])
@pytest.mark.parametrize("prepared", [False, True])
def test_a_move_stays_between_the_producers_work(cupy, streams, late, produce, prepared):
    (theirs, ours), array, out = streams, cupy.zeros((N, 2)), cupy.zeros(N)
    message = produce(array[:, 0], theirs)
    message = convertor.Region(message) if prepared else message
    cupy.cuda.Device().synchronize()
    with theirs if late == "producer" else ours:
        stall()
    with theirs:
        array.fill(1)
    # A CuPy array belongs to the current stream, and any other names its own.
    with ours if produce in (Interface, DLPack) else theirs:
        convertor.pack(message, out, stream=ours)
    with theirs:
        array.fill(2)
    cupy.cuda.Device().synchronize()
    assert (out == 1).all()


@pytest.mark.torch
@pytest.mark.parametrize("late", ["torch", "move"])
def test_a_move_stays_between_pytorchs_work(cupy, streams, late):
    torch = pytest.importorskip("torch")
    (theirs, ours), out = streams, cupy.zeros(N)
    tensor = torch.zeros((N, 2), dtype=torch.float64, device="cuda").fill_(5)
    torch.cuda.synchronize()
    with theirs if late == "torch" else ours:
        stall()
    with torch.cuda.stream(torch.cuda.ExternalStream(theirs.ptr)), ours:
        tensor.fill_(1)
        convertor.pack(tensor[:, 0], out)
        tensor.fill_(2)
    torch.cuda.synchronize()
    assert (out == 1).all()


@needs_cuda
def test_device_results_do_not_block_and_host_results_do(cupy, streams):
    array, out, pinned = cupy.ones((N, 2)), cupy.zeros(N), put(np.zeros(N), "pinned")
    cupy.cuda.Device().synchronize()
    with streams[0] as stream:
        stall()
        convertor.pack(array[:, 0], out)
        completion = convertor.Convertor(array[:, 0]).ipack(pinned)
        assert not stream.done
        assert not completion.test()
        for host in put(np.zeros(N), "host"), pinned:
            convertor.pack(array[:, 0], host)
            assert host.all()


def test_nothing_waits_for_other_streams(cupy, streams):
    array, host = cupy.ones(4 * N), np.zeros(3)
    convertor.pack([array, 1, dt.indexed([1, 2], [7, 0], "f8")], host)
    with streams[1] as busy:
        stall()
    with streams[0]:
        convertor.pack([array, 1, dt.indexed([1, 2], [9, 0], "f8")], host)
    assert not busy.done


@needs_cuda
def test_memory_that_is_dropped_lasts_until_the_move_is_done(cupy, streams):
    indices = np.random.default_rng(0).permutation(N)
    array, out = cupy.arange(float(N)), cupy.zeros(N)
    convertor.pack([array, 1, dt.indexed_block(1, indices[::-1], "f8")], out)
    with streams[0] as stream:
        stall()
        producer = Interface(array, stream)
        alive = weakref.ref(producer)
        convertor.pack([producer, 1, dt.indexed_block(1, indices, "f8")], out)
        del producer
        gc.collect()
        assert alive()
        # These tables would take the place of the first ones, were they free.
        convertor.pack([array, 1, dt.indexed_block(1, indices[::-1], "f8")])
        assert np.array_equal(out.get(), indices)
        convertor.Convertor(array[::2]).ipack(put(np.zeros(N), "pinned")).wait()
    assert not alive()


@needs_cuda
@pytest.mark.parametrize(
    ("view", "by_kernel"),
    [
        (np.s_[1:, 1:, -1], False),
        (np.s_[-1, 2:, 3:], False),
        (np.s_[1::2, 2:6, 1:4], False),
        (np.s_[:, ::3, 1], True),  # its planes are no whole number of rows apart
        (np.s_[::-1, 1, 1], True),
        (np.s_[:, :, ::2], True),
    ],
    ids=str,
)
def test_a_copy_engine_packs_small_boxes_for_the_host(cupy, monkeypatch, view, by_kernel):
    from convertor.memcpy.gpu import commands

    original, launches, real = noise((6, 7, 9), "u2"), [], commands.launch_kernel
    exact = cupy.cuda.MemoryPointer(cupy.cuda.Memory(original.nbytes), 0)
    array, out = cupy.ndarray(original.shape, "u2", exact), put(np.zeros(2000, "u1"), "pinned")
    array.set(original)
    monkeypatch.setattr(commands, "launch_kernel", lambda *given: launches.append(real(*given)))
    gpus.current().copies = 1  # as on a device that is shared
    packed = convertor.pack(convertor.concat(array[view], array[2]), out)
    gpus.current().copies = 0
    assert packed.tobytes() == original[view].tobytes() + original[2].tobytes()
    assert bool(launches) == by_kernel


def test_a_concat_of_more_pieces_than_one_launch_takes(cupy):
    original = noise((1000, 8, 8), "u2")
    array, boxes = cupy.asarray(original), [np.s_[i, i % 5 :, 1::2] for i in range(1000)]
    region = convertor.concat(*[array[box] for box in boxes], convertor.take(array, [7, 1, 2]))
    wanted = b"".join(original[box].tobytes() for box in [*boxes, [7, 1, 2]])
    assert convertor.pack(region).get().tobytes() == wanted


@pytest.mark.parametrize("dtype", ["u1", "f4", "u8"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-3, 1::2], np.s_[5:, 2]], ids=str)
def test_takes_of_one_array_share_their_code_but_not_their_indices(cupy, dtype, view):
    original = noise((90, 7), dtype)
    array, rows = put(original, "device")[view], [[3, -1, 3], [7], [*range(25, 0, -1)]]
    regions = [convertor.take(array, cupy.asarray(each)) for each in rows]
    wanted = [convertor.pack(original[view][each]).tobytes() for each in rows]
    assert [convertor.pack(region).get().tobytes() for region in regions] == wanted
    assert convertor.pack(convertor.concat(*regions)).get().tobytes() == b"".join(wanted)


@needs_cuda
def test_half_registered_memory_is_staged(cupy):
    array, host = cupy.arange(2.0**18), np.zeros(2**17)
    cupy.cuda.runtime.hostRegister(host.ctypes.data, host.nbytes // 2, 0)
    try:
        assert convertor.Convertor(array[::2], "cuda").pack(host[: 2**16]) == host.nbytes // 2
        with pytest.raises(ValueError, match="cannot reach"):
            convertor.Convertor(array[::2], "cuda").pack(host)
        convertor.pack(array[::2], host)
    finally:
        cupy.cuda.runtime.hostUnregister(host.ctypes.data)
    assert np.array_equal(host, get(array)[::2])


def test_every_kind_of_stream(cupy):
    array, stream = cupy.arange(6.0), cupy.cuda.Stream()
    for kind in stream, stream.ptr, cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, 0, 1:
        assert convertor.pack(array[::2], stream=kind).view("f8").tolist() == [0, 2, 4]
    with pytest.raises(TypeError, match=r"stream.*'fast'"):
        convertor.pack(array[::2], stream="fast")


def test_explain(cupy):
    array = cupy.zeros((4, 8))
    assert f"module   {GPU}\ncopies   one asynchronous memcpy" in convertor.explain(array)
    assert "one kernel launch, in words of 16" in convertor.explain(array[:, :4])
    assert "through tiles" in convertor.explain(cupy.zeros((512, 512)).T)


@pytest.mark.parametrize(
    ("shape", "dtype", "view"),
    [
        ((2**31 + 5, 3), "u1", lambda a: a[:, 1]),
        ((1100, 1002, 1002), "u4", lambda a: a[::-1, 1:-1, 1:-1]),
        ((24_001, 23_003), "u8", lambda a: a.T),
        ((2, 2**29 + 2**20, 2), "u4", lambda a: a[::-1, :, 1]),
    ],
    ids=["plane", "interior", "transpose", "huge-items"],
)
def test_gigabytes(cupy, shape, dtype, view):
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if cupy.cuda.Device().mem_info[0] < 6 * nbytes:
        pytest.skip("the device has too little memory")
    numbers = cupy.arange(nbytes // 8 + 1, dtype="u8")
    numbers *= np.uint64(0x9E3779B97F4A7C15)
    array = numbers.view("u1")[:nbytes].view(dtype).reshape(shape)
    wanted = view(array).copy().view("u1").ravel()
    assert cupy.array_equal(convertor.pack(view(array)), wanted)

    view(array).fill(0)
    cursor, out = convertor.Convertor(view(array)), cupy.zeros_like(wanted)
    fragments = [*cuts(len(wanted) // 8, 1, 9), (0, 3)]
    for move, buffer in (cursor.unpack, wanted), (cursor.pack, out):
        for start, stop in fragments:
            cursor.position = 8 * start
            move(buffer[8 * start : 8 * stop + 7])
    assert cupy.array_equal(out, wanted)
    del numbers, array, wanted, cursor, out, buffer, move
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_thousand_views_share_ten_kernels(cupy, dtype):

    gpus.current()._kernels.clear()
    rng, array = np.random.default_rng(0), cupy.zeros((80, 80, 80), dtype)
    for _ in range(1000):
        box = tuple(slice(rng.integers(9), rng.integers(9, 81)) for _ in range(3))
        convertor.pack(array[box].transpose(rng.permutation(3)))
    assert 1 <= len(gpus.current()._kernels) <= 10


def test_a_prepared_move_allocates_nothing(cupy):
    array, out = cupy.arange(6.0), cupy.zeros(3)
    indexed = convertor.Region(array, dt.indexed_block(1, [4, 0, 2], "f8"))
    for region, values in (convertor.Region(array[::2]), [0, 2, 4]), (indexed, [4, 0, 2]):
        convertor.pack(region, out)
        pools = cupy.get_default_memory_pool(), region._first.device.blocks._small
        before = [pool.used_bytes() for pool in pools]
        packed = convertor.pack(region, out)
        convertor.unpack(packed, region)
        assert [pool.used_bytes() for pool in pools] == before
        assert out.tolist() == values


def test_a_new_thread_may_begin_with_a_prepared_pack(cupy):
    region, out = convertor.Region(cupy.arange(6.0)[::2]), cupy.zeros(3)
    convertor.pack(region)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(convertor.pack, region, out).result()
    assert out.tolist() == [0, 2, 4]


def test_copies_queue_behind_kernels(cupy, streams):
    source, target = cupy.zeros((N, 2)), cupy.zeros((N, 3))
    with streams[0] as stream:
        for value in 1, 2:  # the first round loads the kernel
            cupy.cuda.Device().synchronize()
            stall()
            source.fill(value)
            convertor.copy(target[:, 1], source[:, 0], stream=streams[1])
            source.fill(7)
        assert not stream.done
        assert target.sum(axis=0).tolist() == [0, 2 * N, 0]


@needs_cuda
@pytest.mark.parametrize("peers", [False, True], ids=["staged", "peer-access"])
def test_between_two_devices(cupy, streams, monkeypatch, peers):
    """One card stands for both, which shows the choice of route and its order, but not the bus."""
    from convertor.memcpy.cuda import device, ipc

    monkeypatch.setattr(ipc, "opens_peer", lambda *_: peers)
    monkeypatch.setenv("CONVERTOR_MEMCPY", "cuda" if peers else "staged")
    source, target = cupy.zeros((N, 2)), cupy.zeros((N, 3))
    for value, into in enumerate([target[:, 1], target.ravel()[:N]] * 2, 1):
        far = convertor.Region(source[:, 0])
        far._first.device = device.Cuda(0)
        cupy.cuda.Device().synchronize()
        with streams[0]:
            stall()
            source.fill(value)
            convertor.copy(into, far, stream=streams[1])
            source.fill(0)
            assert (into == value).all()


def test_running_out_of_memory_without_cupys_pool(cupy):
    array = cupy.arange(4, dtype="u1")
    with cupy.cuda.using_allocator(None):
        with pytest.raises(MemoryError, match=f"{2**50} bytes of {GPU}"):
            convertor.pack(cupy.broadcast_to(array, (2**48, 4)))
        with pytest.raises(MemoryError, match=f"{2**50} bytes of {GPU}"):
            convertor.Mirror.zeros(2**47)
        assert convertor.pack(array[::2]).tolist() == [0, 2]


def test_a_kernel_that_fails_to_compile(cupy, monkeypatch):
    gpus.current()._kernels.clear()
    view = cupy.arange(77 * 5, dtype="u2").reshape(77, 5)[:, 3]
    with monkeypatch.context() as patch, pytest.raises(cupy.cuda.compiler.CompileException):
        patch.setattr(type(gpus.current()), "dialect", "#error broken\n")
        convertor.pack(view)
    assert cupy.array_equal(convertor.pack(view).view("u2"), view)


def test_a_cache_folder_that_cannot_be_written():
    program = """
import os, cupy, convertor
view = cupy.array(range(6))[::2]
try:
    convertor.pack(view)
except OSError as error:
    print(error)
os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
print(convertor.pack(view).get().view(int))
"""
    output = python(program, CUPY_CACHE_DIR="/proc")  # which refuses even root
    assert "CUPY_CACHE_DIR" in output and "[0 2 4]" in output


@pytest.mark.torch
def test_a_tensor_that_is_resized_under_its_region(cupy):
    torch = pytest.importorskip("torch")
    first, second = torch.ones(8, device="cuda"), torch.ones(8, device="cuda")
    regions = (
        convertor.Region(first[::2]),
        convertor.concat(second, first),
        convertor.Region(second),
    )
    first.resize_(10**7), second.set_(torch.zeros(8, device="cuda"))
    for region in regions:
        with pytest.raises(BufferError, match="resized"):
            convertor.pack(region)


@needs_cuda
@pytest.mark.parametrize(("length", "by_kernel"), [(903, False), (904, True)])
def test_small_atomics_stay_within_their_allocation(cupy, monkeypatch, length, by_kernel):
    from convertor.memcpy.gpu import commands

    array, launches = (
        cupy.ndarray(903, "u1", cupy.cuda.MemoryPointer(cupy.cuda.Memory(length), 0)),
        [],
    )
    array.fill(1)
    real = commands.launch_kernel
    monkeypatch.setattr(commands, "launch_kernel", lambda *given: launches.append(real(*given)))
    last_twice = convertor.take(array, [*range(903), 902])
    convertor.unpack(cupy.ones(904, "u1"), last_twice, op="sum")
    assert array.tolist() == [2] * 902 + [3] and bool(launches) == by_kernel
