"""Moves that are captured in CUDA graphs."""

import gc
import time
import weakref

import numpy as np
import pytest

import convertor
import datatypes as dt
from tests.support.gpu import Interface, contents, cuda_array
from tests.support.places import needs_cuda, noise

pytestmark = needs_cuda


@pytest.mark.parametrize(
    ("datatype", "node"),
    [
        (dt.contiguous(10**5, dt.INT), "MEMCPY"),
        (dt.vector(10**5, 1, 3, dt.INT), "KERNEL"),
        (dt.indexed(1 + np.arange(10**4) % 7, 9 * np.arange(10**4), dt.INT), "KERNEL"),
        (dt.darray(4, 0, [301, 403], ["cyclic"] * 2, [7, 5], [2, 2], dt.INT), "KERNEL"),
    ],
    ids=["contiguous", "vector", "ragged", "darray"],
)
def test_a_pack_is_one_node_of_a_graph(cupy, streams, datatype, node):
    from cuda.bindings import driver

    original = noise(3 * 10**5, "u4")
    array, out = cupy.zeros(3 * 10**5, "u4"), cupy.zeros(datatype.size, "u1")
    region, stream = convertor.Region(array, datatype, 1), streams[0]
    stream.begin_capture()
    convertor.pack(region, out, stream=stream)
    graph = stream.end_capture()
    _, nodes, count = driver.cuGraphGetNodes(driver.CUgraph(graph.graph), 8)
    assert count == 1
    assert driver.cuGraphNodeGetType(nodes[0])[1].name == f"CU_GRAPH_NODE_TYPE_{node}"

    array.set(original)
    graph.launch()
    assert np.array_equal(out.get(), convertor.pack([original, 1, datatype]))


def test_a_concat_is_one_node_of_a_graph(cupy, streams):
    from cuda.bindings import driver

    arrays, stream = [cupy.zeros((9, 9 + i)) for i in range(130)], streams[0]
    region = convertor.concat(*(each[1:, ::2] for each in arrays))
    out = convertor.pack(region)
    stream.begin_capture()
    convertor.pack(region, out, stream=stream)
    graph = stream.end_capture()
    assert driver.cuGraphGetNodes(driver.CUgraph(graph.graph), 8)[2] == 1
    for value, each in enumerate(arrays):
        each.fill(value)
    graph.launch()
    assert cupy.array_equal(out.view("f8"), cupy.concatenate([a[1:, ::2].ravel() for a in arrays]))


@pytest.mark.parametrize(
    ("ours", "node"),
    [
        (lambda a: (a[0, :, :300], a[1, ::-1, 100:]), "KERNEL"),
        (lambda a: (a[:, :, 0], a[:, :, -2]), "KERNEL"),
        (lambda a: (a[0].T, a[1].T), "MEMCPY"),
    ],
    ids=["crops", "halo", "transposes"],
)
def test_a_copy_is_one_node_of_a_graph(cupy, streams, ours, node):
    from cuda.bindings import driver

    wanted = noise((2, 101, 400), "u4")
    array, stream = cupy.array(wanted), streams[0]
    pair = ours(array)
    convertor.copy(*pair)
    array.set(wanted)
    stream.begin_capture()
    convertor.copy(*pair, stream=stream)
    graph = stream.end_capture()
    _, nodes, count = driver.cuGraphGetNodes(driver.CUgraph(graph.graph), 8)
    assert count == 1
    assert driver.cuGraphNodeGetType(nodes[0])[1].name == f"CU_GRAPH_NODE_TYPE_{node}"
    graph.launch()
    np.copyto(*ours(wanted))
    assert np.array_equal(array.get(), wanted)


def test_a_move_with_a_temporary_is_not_captured(cupy, streams):
    array, stream = cupy.arange(9.0), streams[0]
    convertor.copy(array[1:], array[:-1])
    stream.begin_capture()
    with pytest.raises(BufferError, match="capture"):
        convertor.copy(array[1:], array[:-1], stream=stream)
    stream.end_capture()


def captured(stream, call):
    with stream:
        call()
        stream.synchronize()
        stream.begin_capture()
        call()
        return stream.end_capture()


def test_a_graph_keeps_its_tables(cupy, streams):
    array, out = cupy.arange(1000.0), cupy.zeros(1000)
    first, *others = (np.random.default_rng(seed).permutation(1000) for seed in range(9))
    graph = captured(streams[0], lambda: convertor.pack(convertor.take(array, first), out))
    gc.collect()
    regions = [convertor.take(array, each) for each in others]
    assert all(convertor.pack(region).size for region in regions)  # their tables are new
    out.fill(0)
    graph.launch()
    assert np.array_equal(out.get(), first)


def test_a_graph_keeps_the_temporary_of_a_texture(cupy, streams):
    array, source = cuda_array((64, 64), "f4"), cupy.zeros((64, 128), "f4")
    cupy.cuda.Device().synchronize()
    graph = captured(streams[0], lambda: convertor.copy(array, source[:, ::2]))
    with streams[0]:
        source.fill(5)
        bystanders = [cupy.ones((64, 64), "f4") for _ in range(4)]
        graph.launch()
        assert all((each == 1).all() for each in bystanders)
    assert (contents(array, np.empty((64, 64, 1), "f4")) == 5).all()


def test_what_a_graph_keeps_goes_with_it(cupy, streams):
    producers, out = [Interface(cupy.ones(8)[::2], streams[0])], cupy.zeros(4)
    alive = weakref.ref(producers[0])
    graph = captured(streams[0], lambda: convertor.pack(producers[0], out))
    producers.clear()
    gc.collect()
    assert alive()
    del graph
    deadline = time.monotonic() + 20  # CUDA tells of it on a thread of its own
    while alive() and time.monotonic() < deadline:
        gc.collect()
    assert not alive()


@pytest.mark.torch
@pytest.mark.parametrize("named", [False, True])
def test_a_move_joins_the_capture_of_its_producer(cupy, named):
    torch = pytest.importorskip("torch")
    source, target = torch.ones((64, 64), device="cuda"), torch.zeros((64, 64), device="cuda")
    convertor.copy(target[:, 0], source[:, 1])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        source += 1
        convertor.copy(target[:, 0], source[:, 1], torch.cuda.current_stream() if named else None)
    graph.replay()
    assert target.sum().item() == 2 * 64
