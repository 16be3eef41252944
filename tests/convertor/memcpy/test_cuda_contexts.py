"""No call changes the current stream, device or context."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import convertor
from convertor.memcpy import gpus
from tests.support.gpu import cuda_array
from tests.support.places import needs_cuda, put
from tests.support.processes import python

pytestmark = needs_cuda


def in_a_section(u):
    with convertor.Mirror(u).device("rw", stream=0) as array:
        array += 1


def launching(u):
    with convertor.Ring("u1") as ring:
        ring.register(u[:, 1])
        ring.launch(lambda *_: None, 1, 1)


CALLS = {
    "view": lambda u: convertor.pack(u[:, 1]),
    "to the host": lambda u: convertor.pack(u[:, 1], np.zeros(64)),
    "concat": lambda u: convertor.pack(convertor.concat(u[:, 1], u[:, 5:9])),
    "take": lambda u: convertor.pack(convertor.take(u, [9, 2, 40, 3])),
    "overlap": lambda u: convertor.copy(u[1:], u[:-1]),
    "export": lambda u: convertor.export(u).close(),
    "marker": lambda u: convertor.Marker().wait(),
    "pin": lambda u: convertor.pin(np.zeros(9999)).release(),
    "texture": lambda u: convertor.copy(cuda_array((64, 128), "f4"), u[::-1].view("f4")),
    "mirror": in_a_section,
    "ring": launching,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_stream_that_is_in_use_stays_so(cupy, streams, call):
    u = cupy.ones((64, 64))
    gpus.current().blocks.scratch.clear()
    streams[0].use()
    try:
        CALLS[call](u)
        assert cupy.cuda.get_current_stream() is streams[0]
    finally:
        cupy.cuda.Stream.null.use()


def test_a_thread_that_only_waits_gets_no_context(cupy):
    out = put(np.zeros(3), "pinned")
    completions = [convertor.Convertor(cupy.arange(6.0)[::2]).ipack(out)]

    def wait():
        completions[0].test(), completions.pop().wait()
        return cupy.cuda.driver.ctxGetCurrent()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(wait).result() == 0
    assert out.tolist() == [0, 2, 4]


def test_a_thread_on_another_device_gets_no_context(cupy, monkeypatch):
    """With one card, CUDA has to be overruled on which device a new thread has."""
    region, out = convertor.Region(cupy.arange(6.0)[::2]), np.zeros(3)
    convertor.pack(region, np.zeros(3))
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(convertor.pack, region, out).result()
        assert pool.submit(cupy.cuda.driver.ctxGetCurrent).result() == 0
    assert out.tolist() == [0, 2, 4]


def test_a_context_of_the_programs_own_stays_current_and_in_order():
    program = """
import types, numpy, convertor
from cuda.bindings import driver as cu
cu.cuInit(0)
version_13 = [None] * (cu.CUDA_VERSION >= 13000)
context = cu.cuCtxCreate(*version_13, 0, cu.cuDeviceGet(0)[1])[1]  # as PyCUDA's autoinit does
address, stream = cu.cuMemAlloc(1 << 30)[1], cu.cuStreamCreate(1)[1]
view = {"version": 3, "shape": (1000,), "strides": (8,), "typestr": "|u1"}
u = types.SimpleNamespace(__cuda_array_interface__=view | {"data": (int(address), False)})
for value in 1, 2:  # the first round loads the kernels
    for each in [0] * 200 + [value]:
        cu.cuMemsetD8Async(address, each, 1 << 30, stream)
    packed = convertor.pack(u, numpy.zeros(1000, "u1"))
    print(packed.sum(), int(cu.cuCtxGetCurrent()[1]) == int(context))
"""
    assert python(program).split() == ["1000", "True", "2000", "True"]


@pytest.mark.torch
def test_a_tensor_need_not_be_on_the_current_device(cupy, monkeypatch):
    torch = pytest.importorskip("torch")
    tensor = torch.ones((8, 8), device="cuda")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert convertor.pack(tensor[:, 0]).view("f4").tolist() == [1] * 8


@pytest.mark.parametrize("coherent", [False, True])
def test_system_memory_is_a_device_array_only_where_kernels_reach_it(cupy, monkeypatch, coherent):
    host = np.arange(6.0)
    array = SimpleNamespace(__cuda_array_interface__=host.__array_interface__)
    gpu = gpus.current()
    monkeypatch.setattr(cupy.cuda.runtime, "deviceGetAttribute", lambda *_: coherent)
    if coherent:
        assert convertor.Region(array)._first.device is gpu
    else:
        with pytest.raises(BufferError, match="unknown to CUDA"):
            convertor.Region(array)
