"""Orders a move against the streams of its memory's producers: `follow`, enqueue, `finish`."""

from ...memory.pointer cimport Pointer
from ..program cimport parts_of

import sys

from cupy.cuda import Event, get_current_stream, runtime

from ...memory import in_flight
from ...memory.in_flight import InFlight

cdef object DONE = in_flight.DONE

cdef enum:
    LEGACY = 1  # the default stream's handle where 0 is forbidden


cpdef uintptr_t handle(stream, device) except? 2:
    """The CUDA handle of what a user passed as `stream`. None is CuPy's current one."""
    if stream is None:
        return get_current_stream(device).ptr
    if hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:
        number = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(number, int) or isinstance(number, bool) or number < 0:
        raise TypeError(f"stream must be a CUDA stream or its handle, got {stream!r}")
    return 0 if number == LEGACY else number


cdef set follow(list pointers, uintptr_t stream, uintptr_t current, device):
    """Make `stream` wait for the producers' work. Return their other streams, or None.

    `current` is CuPy's stream. The parts of a concat with several producers join `pointers`.
    """
    cdef set theirs = None
    cdef uintptr_t other
    cdef Pointer pointer
    for pointer in pointers:
        other = stream
        if pointer.producer == "cupy":
            other = current
        elif pointer.producer == "several":
            pointers += [part._first for part in parts_of(pointer)]
        elif pointer.producer == "torch":
            other = sys.modules["torch"].cuda.current_stream(device).cuda_stream
        elif pointer.producer == "cuda_array_interface":
            named = pointer.owner.__cuda_array_interface__.get("stream")
            other = stream if named is None else handle(named, device)
        elif pointer.producer == "dlpack":
            pointer.owner.order(stream or LEGACY)
        if other != stream:
            theirs = theirs or set()
            theirs.add(other)
    # A captured move runs when its graph is launched, and whoever launches it orders it.
    if theirs is None or is_capturing(stream):
        return None
    for other in theirs:
        event = record(other)
        runtime.streamWaitEvent(stream, event.ptr)
    return theirs


cdef finish(
    list pointers, set producers, list memory, uintptr_t stream, bint watched, bint blocking
):
    """The `Completion` of what has been enqueued. The producers' later work waits for it.

    `memory` is what the commands need besides the pointers.
    """
    cdef Pointer pointer
    for pointer in pointers:
        # CuPy and PyTorch reuse freed memory in stream order, so theirs need not be kept alive.
        if pointer.producer not in ("cupy", "torch", "several"):
            memory.append(pointer)
        # DLPack does not name the producer's stream, so only the host can hold it back.
        blocking |= pointer.producer == "dlpack" and not pointer.readonly
    if not (watched or blocking or producers or memory) or is_capturing(stream):
        return DONE
    if blocking:
        runtime.streamSynchronize(stream)
        return DONE
    event = record(stream)
    for producer in producers or ():
        runtime.streamWaitEvent(producer, event.ptr)
    return InFlight(event, memory)


cpdef bint is_capturing(uintptr_t stream) except -1:
    return stream != 0 and runtime.streamIsCapturing(stream)  # the default stream never is


def record(stream):
    """A new event after the work on a stream."""
    event = Event(disable_timing=True)
    runtime.eventRecord(event.ptr, stream)
    return event
