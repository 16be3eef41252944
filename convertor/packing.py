"""Whole messages in one call."""

from typing import Any

import numpy as np

from . import moving
from .accumulating import Accumulator
from .memcpy.module import SHORTCUTS, Move
from .memcpy.selection import allowed_modules
from .memory import host_bytes
from .messages import as_region
from .operations import as_operation
from .region import Region, check_writable


def pack(message: Any, out: Any = None, stream: Any = None) -> Any:
    """The bytes of `message` as a flat uint8 array: a new one where it lives, or a view of `out`.

    `out` is any contiguous buffer that is large enough, in any memory. A result in host memory
    is complete on return. One in device memory is ordered on `stream`, by default CuPy's current.
    """
    quick = message._shortcut if type(message) is Region else message
    for shortcuts in SHORTCUTS:
        if (packed := shortcuts.try_pack(quick, out, stream)) is not None:
            return packed

    region = as_region(message)
    first, size = region._first, region._layout.size
    if out is None:
        out = first.device.empty(size, first, stream) if first.device else np.empty(size, np.uint8)
    target, room = moving.packed_buffer(out, "out", writable=True)
    if room < size:
        raise ValueError(
            f"out has {room} bytes, too few for the message's {size}; a Convertor packs a part"
        )
    moving.run(Move(region._layout, first, target, 0, size, True, stream), allowed_modules(None))

    is_ours = target.lender in ("cupy", "opencl") or isinstance(out, np.ndarray)
    if is_ours and getattr(out, "shape", None) == (size,) and out.dtype.char == "B":
        return out
    return target.device.bytes(target, size) if target.device else host_bytes(target, size)


def unpack(packed: Any, message: Any, op: Any = None, stream: Any = None) -> None:
    """Write the contiguous buffer `packed`, of exactly the message's size, into `message`.

    Gaps are never written. A message in host memory is complete on return. One in device memory
    is ordered on `stream`, by default CuPy's current. With `op`, such as "sum" or `MPI.MAX`, each
    element is combined with the one in place, as often as the message names that place.
    """
    quick = message._shortcut if type(message) is Region else message
    for shortcuts in SHORTCUTS if op is None else ():
        if shortcuts.try_unpack(packed, quick, stream):
            return

    region, operation = as_region(message), as_operation(op)
    check_writable(region, repeats=operation is not None)
    source, size = moving.packed_buffer(packed, "packed", writable=False)
    if size != region.size:
        raise ValueError(
            f"packed has {size} bytes but the message has {region.size}; "
            "slice it, or unpack a part with a Convertor"
        )
    if operation:
        Accumulator(region, operation).start(source, size, stream)
    else:
        move = Move(region._layout, region._first, source, 0, size, False, stream)
        moving.run(move, allowed_modules(None))
