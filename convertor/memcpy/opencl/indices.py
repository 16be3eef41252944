"""Indices that stay on the device. All that the host learns is whether they are in range."""

from __future__ import annotations

from collections.abc import Sequence

from datatypes.layout import Run

from ...memory.device import Index
from ...moves.move import Move
from ..accelerator import Accelerator
from ..flag import Flag
from ..indices import Checked
from ..kernels import paired
from ..kernels.source import integer


def checked(given: Sequence[Index], device: Accelerator) -> Checked | None:
    """See `Device.indices`. The kernel serves one array of integers, and the host waits for it."""
    (values, length, step), *others = given
    dtype, layout = values.dtype, values.bytes_layout()
    if others or step != 1 or dtype.kind == "b" or not dtype.isnative or not layout.size:
        return None
    copy, flag = Checked.empty(device, layout.size // dtype.itemsize), Flag(device)
    element = integer(dtype.itemsize, 8, signed=dtype.kind == "i", as_index=True)
    contiguous, words = Run(8 * len(copy)), range(len(copy))
    job = paired.job(layout, contiguous, words, element, device, flag.pointer, length)
    move = Move(layout, values.pointer, copy.pointer, 0, layout.size, True)
    device.launch(job, move, flag.pointer).wait()
    return None if flag.is_set() else copy
