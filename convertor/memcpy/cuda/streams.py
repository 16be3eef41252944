"""Ordering a move against the streams of whoever lent its memory."""

import sys
from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from ...memory import Pointer

LEGACY = 1  # the default stream's handle where 0 is forbidden


def handle(stream: Any, device: int) -> int:
    """The CUDA handle of what a user passed as `stream`."""
    if stream is None:
        return int(cupy.cuda.get_current_stream(device).ptr)
    if hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:
        number = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(number, int) or isinstance(number, bool) or number < 0:
        raise TypeError(f"stream must be a CUDA stream or its handle, got {stream!r}")
    return 0 if number == LEGACY else number


def each_part(pointers: Sequence[Pointer]) -> Sequence[Pointer]:
    """`pointers`, and the parts of any message that comes from several lenders."""
    joined = [pointer.owner for pointer in pointers if pointer.lender == "several"]
    return [*pointers, *(part for each in joined for part in each.pointers)] if joined else pointers


def borrow(pointers: Sequence[Pointer], stream: int, device: int) -> set[int]:
    """Make `stream` wait for the lenders' work, and return those of their streams that we know."""
    theirs: set[int] = set()
    lenders = {pointer.lender for pointer in pointers}
    if "several" in lenders:
        pointers = each_part(pointers)
        lenders = {pointer.lender for pointer in pointers}
    if "cupy" in lenders:
        theirs.add(cupy.cuda.get_current_stream(device).ptr)
    if "torch" in lenders:
        theirs.add(sys.modules["torch"].cuda.current_stream(device).cuda_stream)
    for pointer in pointers if lenders - {"cupy", "torch", "pinned", None} else ():
        if pointer.lender == "cuda_array_interface":
            named = pointer.owner.__cuda_array_interface__.get("stream")
            theirs.add(stream if named is None else handle(named, device))
        elif pointer.lender == "dlpack":
            pointer.owner.source.__dlpack__(stream=stream or LEGACY)
    theirs.discard(stream)
    # A captured move runs when its graph is launched, and whoever launches it orders it.
    if theirs and is_capturing(stream):
        return set()
    for other in theirs:
        event = record(other)
        runtime.streamWaitEvent(stream, event.ptr)
    return theirs


def is_capturing(stream: int) -> bool:
    return bool(stream and runtime.streamIsCapturing(stream))  # the default stream never is


def record(stream: int) -> Any:
    event = cupy.cuda.Event(disable_timing=True)
    runtime.eventRecord(event.ptr, stream)
    return event
