"""The memories that a buffer can live in, and the pairs of them that each module serves."""

from typing import NamedTuple

import numpy as np
import pytest


def _gpu_absence():
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed"
    if not cupy.is_available():
        return "there is no CUDA device"
    cupy.cuda.Device().synchronize()  # makes the context, which smcuda needs before MPI starts
    return None


NO_GPU = _gpu_absence()
needs_gpu = pytest.mark.skipif(NO_GPU is not None, reason=f"needs a GPU: {NO_GPU}")
HOST_AND_DEVICE = ["host", pytest.param("device", marks=needs_gpu)]


def put(array, place):
    """A copy of a NumPy array in `place`."""
    if place == "host":
        return array.copy()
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


def get(array):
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
        route, id="-".join(route[:3]), marks=[] if route[1:3] == ("host",) * 2 else needs_gpu
    )
    for route in [
        Route("numpy", "host", "host"),
        Route("host", "host", "host"),
        Route("cuda", "device", "device"),
        Route("cuda", "device", "pinned"),
        Route("cuda", "pinned", "device"),
        Route("staged", "device", "host"),
        Route("staged", "host", "device"),
    ]
]
HOST_PATHS = [
    pytest.param(Route("host", "host", "host", path), id=f"host-{path}")
    for path in ("avx512", "avx2", "portable")
]
