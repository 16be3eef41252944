"""A field goes through every kind of memory there is, in another layout each time.

python examples/copy_anywhere.py
"""

import numpy as np
from libraries import ARRAY_LIBRARIES

import convertor

field = np.arange(600.0 * 400).reshape(600, 400)
stops = {"pageable, transposed": np.empty((400, 600)).T}
for cupy in ARRAY_LIBRARIES[1:]:
    import cupyx

    managed = cupy.ndarray((600, 400), float, cupy.cuda.malloc_managed(field.nbytes))
    stops |= {
        "device, inside a halo": cupy.empty((604, 404))[2:-2, 2:-2],
        "device, as one of three components": cupy.empty((600, 400, 3))[:, :, 1],
        "managed, upside down": managed[::-1],
        "pinned, every other row": cupyx.empty_pinned((1200, 400))[::2],
    }
stops["pageable, mirrored"] = np.empty((600, 400))[:, ::-1]

source = field
for target in stops.values():
    convertor.copy(target, source)  # between device arrays this only queues a kernel
    source = target

if not np.array_equal(source, field):
    raise SystemExit("the field has changed on its way")
print("the field is intact after:", "; ".join(stops))
