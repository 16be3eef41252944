"""Indices that stay on the device. All that the host learns is whether they are in range."""

import struct
from collections.abc import Sequence
from math import gcd
from typing import Any

import numpy as np

from datatypes.layout import EMPTY

from ...memory.array import Array
from ...memory.device import Index
from ...memory.pointer import host_bytes
from ...moves.move import Move
from ...moves.program import Program
from ..indices import Checked
from ..kernels.jobs import Job
from ..kernels.source import defines, text

THREADS = 256
_NAMES = {1: "char", 2: "short", 4: "int", 8: "long long"}
INTEGERS = {np.dtype(f"i{size}"): f"signed {name}" for size, name in _NAMES.items()}
INTEGERS |= {np.dtype(f"u{size}"): f"unsigned {name}" for size, name in _NAMES.items()}

NOTHING = Program(EMPTY)
JOB = struct.Struct("8q")  # as in indices.cuh


def source(dialect: str, index: str) -> str:
    return defines(index=index, threads=THREADS) + dialect + text("indices.cuh", __package__)


def checked(gpu: Any, given: Sequence[Index], origin: int) -> Checked | None:
    """See `Device.indices`. It waits for the current stream."""
    arrays = [each.values for each in given]
    if not all(map(_is_readable, arrays)):
        return None
    shape = arrays[0].shape
    if len(shape) != 1 or any(each.shape != shape or each.dtype.kind == "b" for each in arrays):
        arrays = gpu.as_current(gpu.flattened, arrays)
    (count,) = arrays[0].shape
    found = Checked.empty(gpu, count)
    if count == 0:
        return found

    flag = gpu.pinned(1)
    has_failed = host_bytes(flag, 1)
    has_failed[0] = 0
    for axis, (values, (_, length, step)) in enumerate(zip(arrays, given, strict=True)):
        kernel = gpu.kernel(source, INTEGERS[values.dtype])
        wrap = length if values.dtype.kind == "i" else 0
        job = JOB.pack(count, *values.strides, length, step, wrap, origin, axis == 0, flag.address)
        move = Move(NOTHING, found.pointer, values.pointer, 0, 0, False, None, watched=False)
        move.blocking = axis == len(arrays) - 1
        gpu.launch(Job(kernel, -(-count // THREADS), 1, THREADS, job, 0, 0, ()), move, flag)
    return None if has_failed[0] else found


def _is_readable(values: Array) -> bool:
    pointer, _, strides, dtype = values
    is_aligned = gcd(pointer.address, *strides) % dtype.itemsize == 0
    return is_aligned and (dtype in INTEGERS or dtype.kind == "b")
