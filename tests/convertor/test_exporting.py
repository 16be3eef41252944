"""The other process is a worker, which is sent functions of this module."""

import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import convertor
import datatypes as dt
from convertor.memory.in_flight import InFlight
from tests.support.gpu import stall
from tests.support.places import get, needs_cuda, noise, put

RECORD = dt.resized(0, 48, dt.struct([2, 1], [0, 24], [dt.DOUBLE, dt.INT]))
MESSAGES = {
    "whole": lambda a, xp: a,
    "view": lambda a, xp: a[::-2, 1:4].T,
    "vector": lambda a, xp: convertor.Region(a, dt.vector(5, 2, 7, dt.DOUBLE), offset=16),
    "record": lambda a, xp: [a, 30, RECORD],
    "take": lambda a, xp: convertor.take(a, [7, 3, 20, 4]),
    "take-there": lambda a, xp: convertor.take(a, xp.array([7, 3, 20, 4])),
    "named": lambda a, xp: [convertor.take(a, xp.array([1, 9, 2])), dt.DOUBLE],
    "concat": lambda a, xp: convertor.concat(a[:3], a[5:, 2], a[4].view("i4")),
}


@pytest.fixture(scope="module")
def there():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        yield lambda *call: worker.submit(*call).result(60)


@pytest.fixture(params=["there", "here"])
def anywhere(request):
    if request.param == "there":
        return request.getfixturevalue("there")
    return lambda call, *arguments: call(*pickle.loads(pickle.dumps(arguments)))


def read_and_double(handle):
    region = convertor.attach(handle)
    before = np.empty(region.size, "u1")
    convertor.copy(before, region)
    convertor.unpack(before, region, op="sum")
    return before, convertor.Marker()


def write(handle, values):
    convertor.copy(convertor.attach(handle), put(values.repeat(2), "device")[::2])
    return convertor.Marker()


def negate_late(handle, ready):
    import cupy

    region = negate_late.kept = convertor.attach(handle)
    array = cupy.asarray(region)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ready.wait()
        stall()
        cupy.negative(array, out=array)
        return convertor.Marker(), stream.done, region.array.shape


@needs_cuda
@pytest.mark.parametrize("name", MESSAGES)
def test_the_region_is_the_owners_memory_with_its_layout_and_types(anywhere, name):
    import cupy

    wanted = np.arange(180.0).reshape(30, 6)
    array, on_host = put(wanted, "device"), MESSAGES[name](wanted, np)
    with convertor.export(MESSAGES[name](array, cupy)) as handle:
        assert len(pickle.dumps(handle)) < 2500
        before, marker = anywhere(read_and_double, handle)
        marker.wait()
        assert np.array_equal(before, convertor.pack(on_host))
        convertor.unpack(before, on_host, op="sum")
        assert np.array_equal(array.get(), wanted)

        anywhere(write, handle, values := noise(len(before))).wait()
        convertor.unpack(values, on_host)
        assert array.get().tobytes() == wanted.tobytes()


@needs_cuda
def test_markers_order_kernels_on_the_array_without_blocking(anywhere):
    import cupy

    array = cupy.zeros((40, 50))
    with convertor.export(array[5:25, ::-2]) as handle, cupy.cuda.Stream(non_blocking=True):
        for value in 1, 2:  # the first round loads the kernels
            stall(), stall()
            array.fill(value)
            done, was_complete, shape = anywhere(negate_late, handle, convertor.Marker())
            done.wait()
            result = array.get()
    assert not was_complete and shape == (20, 25)
    assert (result[5:25, ::-2] == -2).all() and (result == 2).sum() == 1500


@needs_cuda
def test_a_marker_holds_after_its_event_has_been_used_again(there):
    import cupy

    array = cupy.zeros(4)
    with convertor.export(array) as handle, cupy.cuda.Stream(non_blocking=True):
        stall()
        array.fill(1)
        marker = convertor.Marker()
        for _ in range(200):
            convertor.Marker(cupy.cuda.Stream.null)
        there(negate_late, handle, marker)[0].wait()
        assert array.tolist() == [-1] * 4


@needs_cuda
def test_the_memory_lives_until_a_pickled_export_is_closed(anywhere):
    import cupy

    array = cupy.arange(1000.0)
    alive, sent = weakref.ref(array), pickle.dumps(convertor.export(array))
    del array
    gc.collect()
    cupy.zeros(1000)
    assert np.array_equal(
        anywhere(read_and_double, pickle.loads(sent))[0].view("f8"), np.arange(1000)
    )
    pickle.loads(sent).close()
    InFlight.release_finished()
    assert alive() is None
    with pytest.raises(BufferError, match="has been closed"):
        anywhere(read_and_double, pickle.loads(sent))


@needs_cuda
def test_only_strided_regions_are_arrays():
    array = put(np.arange(180.0).reshape(30, 6), "device")
    vector = convertor.attach(convertor.export(MESSAGES["vector"](array, np))).array
    assert vector.tolist() == [[2 + 7 * i, 3 + 7 * i] for i in range(5)]
    for name in "record", "take", "concat":
        region = convertor.attach(convertor.export(MESSAGES[name](array, np)))
        assert not hasattr(region, "__cuda_array_interface__")
        with pytest.raises(BufferError, match="not strided"):
            get(region.array)


@needs_cuda
@pytest.mark.parametrize("allocator", ["malloc_managed", "malloc_async"])
def test_memory_that_cuda_does_not_share(allocator):
    import cupy

    with pytest.raises(BufferError, match=r"cannot be exported.*default pool"):
        convertor.export(cupy.ndarray(8, "u1", getattr(cupy.cuda, allocator)(8)))


def test_mistakes():
    with pytest.raises(BufferError, match=r"CUDA device memory.*host memory"):
        convertor.export(np.zeros(3))
    with pytest.raises(TypeError, match=r"handle.*got bytes"):
        convertor.attach(b"")
