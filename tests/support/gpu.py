"""Work that keeps a GPU busy."""

import functools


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
