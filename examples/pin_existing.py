"""Snapshots go into memory that another library has allocated, with and without pinning it.

The same program runs without a GPU, where pinning does nothing.

    python examples/pin_existing.py
"""

import mmap
import timeit

import numpy as np
from libraries import ARRAY_LIBRARIES

import convertor

xp = ARRAY_LIBRARIES[-1]
field = xp.arange(64.0 * 512 * 512).reshape(64, 512, 512)
pencil = field[:, :, 128:256]
wanted = np.arange(float(field.size)).reshape(field.shape)[:, :, 128:256].tobytes()


def snapshot_rate(memory):
    memory[:] = bytes(len(memory))
    seconds = min(timeit.repeat(lambda: convertor.pack(pencil, memory), number=1, repeat=5))
    if memory[:] != wanted:
        raise SystemExit("the snapshot differs from the field")
    return f"{len(memory) / seconds / 1e9:.1f} GB/s"


with mmap.mmap(-1, pencil.nbytes) as theirs:
    pageable = snapshot_rate(theirs)
    with convertor.pin(theirs):
        pinned = snapshot_rate(theirs)
print(f"{xp.__name__}: the snapshot is intact; pageable {pageable}, pinned {pinned}")
