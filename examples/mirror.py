"""Heat spreads on a device, while the host drives one edge and watches a probe.

Each strategy gives the same answer, and moves other amounts to get it. It runs on a CUDA device, or
else on an OpenCL one.

    python examples/mirror.py
"""

import numpy as np
from libraries import ARRAY_LIBRARIES

import convertor

N, STEPS = 512, 20
queue = None
if len(ARRAY_LIBRARIES) == 1:
    try:
        import pyopencl

        queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    except Exception:
        print("this example needs a GPU, or an OpenCL device")
        raise SystemExit from None


def diffuse(u):
    u[1:-1] = 0.5 * u[1:-1] + 0.25 * (u[:-2] + u[2:])


wanted, readings = np.zeros((N, N), "f4"), []
for step in range(STEPS):
    wanted[0, ::2] = step
    diffuse(wanted)
    readings.append(wanted[3, 10])

for strategy in "batch", "lazy", "rolling", "mapped":
    m = convertor.Mirror.zeros((N, N), "f4", strategy, queue)
    probe = []
    for step in range(STEPS):
        m[0, ::2] = step
        with m.device("rw") as u:
            diffuse(u)
        probe.append(m[3, 10])
    traffic = m.counters
    with m.host("r") as u:
        if not (np.allclose(u, wanted) and np.allclose(probe, readings)):
            raise SystemExit(f"{strategy}: the result differs from NumPy's")
    print(f"{strategy:8} intact, with {traffic}")
