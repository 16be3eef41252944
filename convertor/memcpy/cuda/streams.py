"""Ordering a move against the streams of whoever lent its memory."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import cupy
from cupy.cuda import runtime

from ...memory import Parts, Pointer
from ...owners import Storage
from ..in_flight import InFlight
from ..module import DONE, Completion

if TYPE_CHECKING:
    from .gpu import Gpu

Enqueue = Callable[[int], list[object]]  # queues work on a stream, and returns the memory it needs

# These libraries reuse freed memory in stream order, so a move need not keep their arrays alive.
STREAM_ORDERED = ("cupy", "torch")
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


def ordered(
    gpu: "Gpu", pointers: Sequence[Pointer], given: Any, watched: bool, enqueue: Enqueue
) -> Completion:
    """Call `enqueue` between the work of those who lent the memory. `gpu` must be current."""
    stream = handle(given, gpu.index)
    for each in pointers:  # the host orders a move against the streams of another device
        if each.device and each.device is not gpu:
            each.device.settle(each, None)
            ours = [pointer for pointer in pointers if pointer.device is not each.device]
            ordered(gpu, ours, given, True, enqueue).wait()
            return DONE
        if each.lender == "scratch" and is_capturing(stream):  # the graph would outlive it
            raise BufferError(
                "a graph cannot capture a move that needs a temporary, as overlaps do"
            )
    lenders = borrow(pointers, stream, gpu.index)
    needed = enqueue(stream)  # the rest is done while the device works
    held = [each for each in _each_part(pointers) if each.lender not in STREAM_ORDERED]
    memory = [*needed, *held]

    if not (watched or lenders or memory) or is_capturing(stream):
        return DONE
    event = record(stream)
    for lender in lenders:
        runtime.streamWaitEvent(lender, event.ptr)
    completion = InFlight(event, memory)
    # DLPack does not name the lender's stream, so only the host can hold it back.
    if any(pointer.lender == "dlpack" and not pointer.readonly for pointer in held):
        completion.wait()
    return completion


def _each_part(pointers: Sequence[Pointer]) -> Sequence[Pointer]:
    """`pointers`, and the parts of any message that comes from several lenders."""
    joined = [pointer.owner for pointer in pointers if pointer.lender == "several"]
    return [*pointers, *(part for each in joined for part in each.pointers)] if joined else pointers


def borrow(pointers: Sequence[Pointer], stream: int, device: int) -> set[int]:
    """Make `stream` wait for the lenders' work, and return those of their streams that we know."""
    _check_tensors(pointers)
    theirs: set[int] = set()
    lenders = {pointer.lender for pointer in pointers}
    if "several" in lenders:
        pointers = _each_part(pointers)
        lenders = {pointer.lender for pointer in pointers}
    if "cupy" in lenders:
        theirs.add(cupy.cuda.get_current_stream(device).ptr)
    if "torch" in lenders:
        theirs.add(sys.modules["torch"].cuda.current_stream(device).cuda_stream)
    for pointer in pointers if lenders - {"cupy", "torch", "pinned", "scratch", None} else ():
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


def _check_tensors(pointers: Sequence[Pointer]) -> None:
    for pointer in pointers:
        if type(pointer.owner) is Storage:
            pointer.owner.check()
        elif type(pointer.owner) is Parts and pointer.lender != "cupy":
            _check_tensors(pointer.owner.pointers)


def is_capturing(stream: int) -> bool:
    return bool(stream and runtime.streamIsCapturing(stream))  # the default stream never is


def record(stream: int) -> Any:
    event = cupy.cuda.Event(disable_timing=True)
    runtime.eventRecord(event.ptr, stream)
    return event
