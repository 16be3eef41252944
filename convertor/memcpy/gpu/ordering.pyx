"""Orders a move against the streams of its memory's producers: `follow`, enqueue, `finish`."""

from cpython.time cimport monotonic

from ...moves.program cimport parts_of

import sys
from threading import get_ident
from typing import NamedTuple

from cupy.cuda import get_current_stream, runtime

from ...memory import in_flight, watching
from ...memory.in_flight import InFlight
from .events import NOT_READY
from .vendor import API

cdef object DONE = in_flight.DONE
cdef list watchers = watching.watchers
cdef double UNWATCHED_SECONDS = 1e-3
cdef bint captures = API == "cuda"  # on ROCm, CuPy can neither capture a stream nor ask about one


cpdef uintptr_t handle(stream, device) except? 2:
    """The handle of what a user passed as `stream`. None is CuPy's current one."""
    if stream is None:
        return get_current_stream(device).ptr
    if hasattr(stream, "__cuda_stream__"):
        number = stream.__cuda_stream__()[1]
    else:
        number = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(number, int) or isinstance(number, bool) or number < 0:
        raise TypeError(f"stream must be a GPU stream or its handle, got {stream!r}")
    return 0 if number == LEGACY else number


class Kept(NamedTuple):
    """A stream for a move that starts later, and what the move would be ordered against now."""

    handle: int
    producers: frozenset
    thread: int  # whose default stream is among them, or 0
    owners: tuple  # of the handles

    def __cuda_stream__(self):
        return 0, self.handle


cdef list last_kept = [None]


cdef keep(given, Pointer pointer, device):
    """See `Device.kept_stream`."""
    current = get_current_stream(device)
    stream = current if given is None else given
    cdef uintptr_t number = handle(stream, device)
    cdef set producers = producers_of([pointer], None, number, current.ptr, device)
    if producers is None and number != PER_THREAD:
        return stream
    others = frozenset(producers or ())
    thread = get_ident() if number == PER_THREAD or PER_THREAD in others else 0
    kept = Kept(number, others, thread, (stream, current))
    if kept == (last := last_kept[0]):  # moves share a launch if their streams are one object
        return last
    last_kept[0] = kept
    return kept


cdef set producers_of(list pointers, given, uintptr_t stream, uintptr_t current, device):
    """The producers' streams besides `stream`, or None. A DLPack producer orders that at once.

    `current` is CuPy's stream. The parts of a concat with several producers join `pointers`.
    """
    cdef set theirs = None
    cdef uintptr_t other
    cdef Pointer pointer
    if type(given) is Kept:
        theirs = set(given.producers)
        if given.thread and given.thread != get_ident():
            theirs.add(0)  # the legacy stream, which is ordered against every thread's default one
        theirs.discard(stream)
    for pointer in pointers:
        other = stream
        if pointer.producer in ("cupy", "temporary"):
            other = current
        elif pointer.producer == "several":
            pointers += [part._first for part in parts_of(pointer)]
        elif pointer.producer == "torch":
            other = sys.modules["torch"].cuda.current_stream(device).cuda_stream
        elif pointer.producer == "cuda_array_interface":
            named = pointer.owner.__cuda_array_interface__.get("stream")
            other = stream if named is None else handle(named, device)
        elif pointer.producer == "dlpack":
            pointer.owner.order(stream)
        if other != stream:
            theirs = theirs or set()
            theirs.add(other)
    return theirs


cdef uintptr_t follow(gpu, set producers, uintptr_t stream) except? 2:
    """The stream for the work: one that is being captured, or else `stream`, after the producers.

    A captured move runs when its graph is launched, and whoever launches it orders it.
    """
    for each in stream, *producers:
        if is_capturing(each):
            return each
    for each in producers:
        event = gpu.Event(each)
        runtime.streamWaitEvent(stream, event.ptr)
    return stream


cdef finish(
    gpu, list pointers, set producers, list memory, uintptr_t stream, bint watched, bint blocking
):
    """The `Completion` of what has been enqueued. The producers' later work waits for it.

    `memory` is what the commands need besides the pointers.
    """
    cdef Pointer pointer
    for pointer in pointers:
        # CuPy and PyTorch reuse freed memory in stream order, so theirs need not be kept alive.
        if pointer.producer == "temporary":
            if is_capturing(stream):
                memory.append(pointer)
        elif pointer.producer not in ("cupy", "torch", "several", "lasting"):
            memory.append(pointer)
        # DLPack does not name the producer's stream, so only the host can hold it back. Nor can JAX
        # donate an array for as long as a move keeps its export.
        blocking |= pointer.producer == "dlpack"
    if not (watched or blocking or producers or memory):
        return DONE
    if is_capturing(stream):
        if memory:
            gpu.keep_for_graph(stream, memory)
        return DONE
    if blocking and ends_soon(stream):
        return DONE
    event = gpu.Event(stream)
    if blocking:  # Ctrl-C may end this wait, and the memory must outlast that
        InFlight(event, memory).wait()
        return DONE
    for producer in producers or ():
        runtime.streamWaitEvent(producer, event.ptr)
    return InFlight(event, memory)


cdef bint ends_soon(uintptr_t stream) except -1:
    """Wait for a stream. With `watchers`, give up where the wait is so long that they must run."""
    cdef double deadline = monotonic() + UNWATCHED_SECONDS
    while watchers:
        if not (status := runtime.streamQuery(stream)):
            return True
        if status != NOT_READY:
            break  # to raise the error
        if monotonic() > deadline:
            return False
        with nogil:  # other threads go on, as they do in a wait
            pass
    runtime.streamSynchronize(stream)
    return True


cpdef bint is_capturing(uintptr_t stream) except -1:
    return captures and stream != 0 and runtime.streamIsCapturing(stream)  # the default stream never is
