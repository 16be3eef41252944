"""From one layout to another, between any two memories."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ..memcpy.selection cimport allowed_modules, select
from ..memory.pointer cimport Pointer
from ..memory.pool cimport scratch
from ..messages.parsing cimport as_region, dtype_of
from ..messages.region cimport Region, check_writable
from ..moves.move cimport Move, new_move
from ..moves.program cimport Joined, Program

from functools import lru_cache

from datatypes.axes import aligned, may_meet
from datatypes.layout import is_regular

from ..memcpy.staged import pipeline
from ..memory.in_flight import DONE
from ..messages.textures import Box, as_box
from .agreeing import check_elements, check_shapes

cnp.import_array()

BOUNCE_BYTES = 16 << 20  # for a module that has no copy of its own
cdef int KEPT_ANSWERS = 256
cdef dict answers = {}  # of `judged`


def copy(dst, src, stream=None):
    """Copy the bytes of `src` into `dst`. Each is any message in any memory, or a CUDA array.

    Their sizes must be equal; their elements too, unless one has bytes; and the shapes of two
    arrays, unless one is flat. If they overlap, all of `src` is read first, as in NumPy. With host
    memory on either side the copy is complete on return, and otherwise it is ordered on `stream`.
    """
    target, source = side(dst, "dst"), side(src, "src")
    cdef Region one = target if isinstance(target, Region) else target._as_region()
    cdef Region other = source if isinstance(source, Region) else source._as_region()
    cdef int64_t size = one._program.size
    if one is target:
        check_writable(one)
    if size != other._program.size:
        if getattr(dst, "shape", 0) == getattr(src, "shape", 1):
            check_elements(one, other)  # which are then the cause
        raise ValueError(
            f"dst has {size} bytes but src has {other.size}; "
            f"slice one of them: dst is {target!r} and src is {source!r}"
        )
    if not size:
        return
    item = dtype_of(one) if one.item is None else one.item
    if item is None or item is not (dtype_of(other) if other.item is None else other.item):
        check_elements(one, other)
    if not (isinstance(dst, (Region, list, tuple)) or isinstance(src, (Region, list, tuple))):
        if one._recipe[1] != other._recipe[1]:
            check_shapes(one._recipe[1], other._recipe[1], size, "dst and src")
    copy_between(target, source, stream)


cdef side(message, name):
    """A region, or the box of a CUDA array."""
    box = None if cnp.PyArray_Check(message) else as_box(message)
    return as_region(message, "C", name) if box is None else box


cpdef start(Move move, Program source, list allowed):
    """Start an unpack of a message's first bytes, whose packed side lies as `source` does."""
    if source.contiguous:
        return select(move, allowed).start(move)
    cdef Pointer first = move.user, theirs = move.packed
    two_devices = first.device and theirs.device and first.device is not theirs.device
    if move.program.contiguous and not two_devices:  # where the stream would change sides
        move = Move(source, theirs, first, 0, move.nbytes, True, move.stream, move.watched)
        return select(move, allowed).start(move)
    # The module must reach all that the source spans.
    span, lowest = source.high - source.low, theirs.shifted(source.low)
    module = select(new_move(move.program, first, lowest, 0, span, False, None), allowed)
    if (started := module.copy(move, source)) is not None:
        return started
    move.fix_stream()
    length = min(move.nbytes, BOUNCE_BYTES)
    pipeline(move, source, [scratch(first.device, length)], length, allowed)
    return DONE


cdef copy_between(target, source, stream):
    if isinstance(target, Region) and isinstance(source, Region):
        return copy_regions(target, source, stream)
    # A box is copied to and from contiguous bytes that its device can reach.
    box, other = (target, source) if isinstance(target, Box) else (source, target)
    if isinstance(other, Region) and box._reaches(other):
        return box._move(other._first, box is source, stream)
    bounce = box._bounce_buffer()
    copy_between(bounce, source, stream)
    copy_between(target, bounce, stream)


cdef copy_regions(Region target, Region source, stream):
    cdef Pointer first = target._first, theirs = source._first
    cdef Program ours = target._program, other = source._program
    cdef int64_t size = ours.size, distance = theirs.address - first.address
    first.check(True)
    theirs.check()
    near = first.device is theirs.device and ours.low - other.high < distance < ours.high - other.low
    if near and judged(meeting, ours, other, distance):
        stream = first.device and first.device.stream(stream, first, theirs)
        bounce = Region._contiguous(scratch(first.device, size), size)
        copy_regions(bounce, source, stream)
        return copy_regions(target, bounce, stream)

    if not (moves_in_order(target) or moves_in_order(source)):
        here, ours, there, other = judged(reordered, ours, other, None)
        first, theirs = first.shifted(here), theirs.shifted(there)
    cdef Move move = new_move(ours, first, theirs, 0, size, False, stream)
    move.watched = first.device is None or theirs.device is None
    completion = start(move, other, allowed_modules(None))
    if move.watched and completion is not DONE:
        completion.wait()


cdef bint moves_in_order(Region region) except -1:
    """On the host, the last value for a place must win. On OpenCL, parts move one by one."""
    cdef bint has_parts = type(region._program) is Joined
    if region._first.device is None:
        return region._program.indexed or has_parts
    return has_parts and not region._first.device.flat


cdef judged(judge, Program target, Program source, distance):
    """A program makes the same copies on every step, so answers are kept for small layouts.

    `judge` caches them by layout, which also serves a `Program` that is made for one call. Views of
    one shape and strides share their `Program`, so `answers` has them by that, which is quicker.
    """
    key = judge, target, source, distance
    if (answer := answers.get(key)) is not None:
        return answer
    ours, theirs = target.layout, source.layout
    if not (is_regular(ours) and is_regular(theirs)):
        return judge.__wrapped__(ours, theirs, distance)
    answer = judge(ours, theirs, distance)
    if type(target) is Program and type(source) is Program:  # a concat would keep its arrays
        if len(answers) >= KEPT_ANSWERS:
            answers.clear()
        answers[key] = answer
    return answer


meeting = lru_cache(maxsize=256)(may_meet)


@lru_cache(maxsize=256)
def reordered(target, source, _):
    """The first byte and the program of each, in the order that suits memory best."""
    (here, ours), (there, theirs) = aligned(target, source)
    return here, Program(ours), there, Program(theirs)
