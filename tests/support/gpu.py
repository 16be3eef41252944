"""Work that keeps a GPU busy, other libraries' arrays on their own streams, and CUDA arrays."""

import contextlib
import functools

import numpy as np


@functools.cache
def spin_kernel():
    import cupy

    return cupy.RawKernel(
        """extern "C" __global__ void spin() {
            for (long long start = clock64(); clock64() - start < 300000000;) {}
        }""",
        "spin",
    )


def stall():
    """Keep CuPy's current stream busy for long enough that anything not ordered overtakes it."""
    spin_kernel()((1,), (1,), ())


@contextlib.contextmanager
def busy(stream):
    """Keep a kernel running on a stream until the end of the block, but for 5 s at most."""
    import cupy
    import cupyx

    stop = cupyx.zeros_pinned(1, "i4")
    cupy.RawKernel(
        """extern "C" __global__ void spin(volatile int *stop) {
            for (long long start = clock64(); !*stop && clock64() - start < 10000000000LL;) {}
        }""",
        "spin",
    )((1,), (1,), (np.int64(stop.ctypes.data),), stream=stream)
    try:
        yield
    finally:
        stop[0] = 1
        stream.synchronize()


class Interface:
    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream.ptr}


class DLPack:
    def __init__(self, array, stream):
        self.array, self.stream, self.__dlpack_device__ = array, stream, array.__dlpack_device__

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


def cuda_array(shape, dtype, channels=1):
    from cupy.cuda import runtime, texture

    bits = [8 * np.dtype(dtype).itemsize * (channel < channels) for channel in range(4)]
    kind = (
        runtime.cudaChannelFormatKindFloat
        if dtype == "f4"
        else runtime.cudaChannelFormatKindUnsigned
    )
    return texture.CUDAarray(texture.ChannelFormatDescriptor(*bits, kind), *shape[::-1])


def contents(array, like):
    values = np.empty_like(like).reshape(*like.shape[:-2], -1)
    array.copy_to(values)
    return values.reshape(like.shape)
