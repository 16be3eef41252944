"""The memories that a buffer can live in, and the pairs of them that each module serves."""

import os
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest

from convertor.memcpy import gpus


def _gpu_absence():
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed"
    if not cupy.is_available():
        return "there is no GPU"
    cupy.cuda.Device().synchronize()  # makes the context, which smcuda needs before MPI starts
    return None


NO_GPU = _gpu_absence()
needs_gpu = pytest.mark.gpu
# The memcpy module for its memory. CONVERTOR_FORCE_HIP=1 runs the tests on AMD's with any GPU.
GPU = "cuda" if NO_GPU else gpus.current().api
NO_CUDA = NO_GPU or (GPU != "cuda" and "it is driven as AMD's are") or None
needs_cuda = pytest.mark.cuda


def _opencl_queue():
    try:
        import pyopencl
        import pyopencl.array
    except ImportError:
        return None, "pyopencl is not installed"
    try:
        context = pyopencl.create_some_context(interactive=False)  # which PYOPENCL_CTX chooses
    except pyopencl.Error as error:
        return None, f"there is no OpenCL device ({error})"
    return pyopencl.CommandQueue(context), None


QUEUE, NO_OPENCL = _opencl_queue()
if NO_OPENCL and os.environ.get("TESTS_NEED_OPENCL"):
    raise RuntimeError(f"TESTS_NEED_OPENCL is set, but {NO_OPENCL}")
needs_opencl = pytest.mark.opencl

# For each marker of something that a machine may lack: why its tests are skipped here, or None.
ABSENCES = {
    "gpu": NO_GPU and f"needs a GPU: {NO_GPU}",
    "cuda": NO_CUDA and f"needs CUDA: {NO_CUDA}",
    "opencl": NO_OPENCL and f"needs OpenCL: {NO_OPENCL}",
    "stubs": None if find_spec("mypy") else "needs mypy",
    **{name: None if find_spec(name) else f"needs {name}" for name in ("jax", "numba", "torch")},
}


def needs(*places):
    marks = [needs_opencl] if "opencl" in places else []
    return [*marks, needs_gpu] if {"device", "pinned", "managed"} & set(places) else marks


# "device" is a GPU's.
HOST_AND_DEVICE = [pytest.param(each, marks=needs(each)) for each in ("host", "device", "opencl")]


def put(array, place):
    """A copy of a NumPy array in `place`."""
    if place == "host":
        return array.copy()
    if place == "opencl":
        import pyopencl.array

        return pyopencl.array.to_device(QUEUE, array.copy())
    import cupy
    import cupyx

    if place == "device":
        return cupy.array(array)
    if place == "pinned":
        copy = cupyx.empty_pinned(array.shape, array.dtype)
        copy[...] = array
    else:
        copy = cupy.ndarray(array.shape, array.dtype, cupy.cuda.malloc_managed(array.nbytes or 1))
        copy.set(array)
    return copy


def reinterpreted(array, shape, dtype, strides=None):
    """Another array over the memory of a contiguous one, wherever that is."""
    if isinstance(array, np.ndarray):
        return np.ndarray(shape, dtype, array, 0, strides)
    if hasattr(array, "base_data"):
        return type(array)(array.queue, shape, dtype, data=array.data, strides=strides)
    return type(array)(shape, dtype, array.data, strides=strides)


def get(array):
    if hasattr(array, "base_data") and array.size:  # pyopencl fetches contiguous arrays only
        import pyopencl

        whole = np.empty(array.base_data.size, np.uint8)
        pyopencl.enqueue_copy(array.queue, whole, array.base_data, wait_for=array.events)
        return np.ndarray(array.shape, array.dtype, whole, array.offset, array.strides).copy()
    return array if isinstance(array, np.ndarray) else array.get()


def noise(shape, dtype=np.uint8, seed=0):
    """Random bytes. Compare them with `tobytes`, since as floats some are NaN."""
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.frombuffer(np.random.default_rng(seed).bytes(nbytes), np.uint8).copy()
    return raw.view(dtype).reshape(shape)


class Route(NamedTuple):
    module: str
    user: str
    packed: str
    vectors: str = ""  # a path of the host module, on which small messages count as large


ROUTES = [
    pytest.param(
        route,
        id="-".join(route[:3]),
        marks=needs(*route[1:3]) + [pytest.mark.reference] * (route.module == "numpy"),
    )
    for route in [
        Route("numpy", "host", "host"),
        Route("host", "host", "host"),
        Route(GPU, "device", "device"),
        Route("staged" if GPU == "hip" else GPU, "device", "pinned"),
        Route("staged" if GPU == "hip" else GPU, "pinned", "device"),
        Route("staged", "device", "host"),
        Route("staged", "host", "device"),
        Route("opencl", "opencl", "opencl"),
        Route("staged", "opencl", "host"),
        Route("staged", "host", "opencl"),
    ]
]
HOST_PATHS = [
    pytest.param(Route("host", "host", "host", path), id=f"host-{path}")
    for path in ("avx512", "avx2", "portable")
]
