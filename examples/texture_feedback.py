"""A kernel samples a filtered texture, and its strided output is copied back into that texture.

Each step advects a pattern by half a cell. All are queued before the host waits for any.

    python examples/texture_feedback.py
"""

import numpy as np
from libraries import ARRAY_LIBRARIES

import convertor

if len(ARRAY_LIBRARIES) == 1:
    print("this example needs a GPU")
    raise SystemExit

import cupy
from cupy.cuda import runtime, texture

N, STEPS = 256, 100

advect = cupy.RawKernel(
    """extern "C" __global__ void advect(cudaTextureObject_t last, float4* frame, int n) {
        const int x = threadIdx.x, y = blockIdx.x;
        const float value = tex2D<float>(last, float(x) / n, float(y) / n);  // between four cells
        frame[y * n + x] = make_float4(0, value, 0, 1);
    }""",
    "advect",
)

channels = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
cells = texture.CUDAarray(channels, N, N)
filtered = texture.TextureObject(
    texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=cells),
    texture.TextureDescriptor(
        [runtime.cudaAddressModeWrap] * 2, runtime.cudaFilterModeLinear, normalizedCoords=1
    ),
)

start = np.random.default_rng(0).random((N // 2, N // 2), "f4")
with cupy.cuda.Stream(non_blocking=True):
    frame = cupy.zeros((N, N, 4), "f4")
    green = frame[:, :, 1]
    convertor.copy(cells, green)
    convertor.copy(convertor.box(cells, np.s_[: N // 2, N // 2 :]), start)
    for _ in range(STEPS):
        advect((N,), (N,), (filtered, frame, np.int32(N)))
        convertor.copy(cells, green)
    convertor.copy(result := np.empty((N, N), "f4"), cells)  # which waits for all of it

wanted = np.zeros((N, N))
wanted[: N // 2, N // 2 :] = start
for _ in range(STEPS):
    for axis in 0, 1:
        wanted = (wanted + np.roll(wanted, 1, axis)) / 2
if not np.allclose(result, wanted, rtol=0, atol=1e-5):
    raise SystemExit("the texture differs from NumPy's result")
print(f"the texture is intact after {STEPS} steps: it matches NumPy's result")
