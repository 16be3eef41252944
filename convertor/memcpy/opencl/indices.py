"""Indices that stay on the device. All that the host learns is whether they are in range."""

from __future__ import annotations

import numpy as np

from datatypes.layout import Run

from ...arrays import Array
from ..accelerator import Accelerator
from ..flag import Flag
from ..indices import Checked
from ..kernels import paired
from ..kernels.source import integer
from ..module import Move
from ..selection import move_now


def checked(
    given: Array, length: int, device: Accelerator
) -> tuple[Checked, tuple[int, int] | None] | None:
    """The copy, and the least and greatest index if any is out of range. It waits for that."""
    (first, layout), dtype = given.elements(), given.dtype
    if dtype.kind == "b" or not dtype.isnative or not layout.size:
        return None
    copy, flag = Checked.empty(device, layout.size // dtype.itemsize), Flag(device)
    element = integer(dtype.itemsize, 8, signed=dtype.kind == "i", as_index=True)
    dense, words = Run(8 * len(copy)), range(len(copy))
    job = paired.job(layout, dense, words, element, device, flag.pointer, length)
    device.launch(job, Move(layout, first, copy.pointer, 0, layout.size, True), flag.pointer).wait()
    if not flag.is_set():
        return copy, None
    values = np.empty(len(copy), dtype)
    move_now(layout, first, values, packing=True)
    return copy, (int(values.min()), int(values.max()))
