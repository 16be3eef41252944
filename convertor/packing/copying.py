"""From one layout to another, between any two memories."""

from functools import lru_cache
from typing import Any

from datatypes.axes import aligned, may_meet
from datatypes.folding import Placed
from datatypes.layout import Layout, is_regular

from ..memcpy.module import Module, Move
from ..memcpy.program import Program
from ..memcpy.selection import allowed_modules, select
from ..memcpy.staged import pipeline
from ..memory.in_flight import DONE, Completion
from ..memory.pool import scratch
from ..messages.parsing import as_region
from ..messages.region import Region, check_writable
from ..messages.textures import Box, as_box
from .agreeing import check_elements, check_shapes

BOUNCE_BYTES = 256 << 10  # on the host, so that a fragment stays in the cache
BOUNCE_DEVICE_BYTES = 16 << 20
NO_ARRAYS = Region, list, tuple  # the messages that have no shape


def copy(dst: Any, src: Any, stream: Any = None) -> None:
    """Copy the bytes of `src` into `dst`. Each is any message in any memory, or a CUDA array.

    Their sizes must be equal; their elements too, unless one has bytes; and the shapes of two
    arrays, unless one is flat. If they overlap, all of `src` is read first, as in NumPy. With host
    memory on either side the copy is complete on return, and otherwise it is ordered on `stream`.
    """
    target = as_box(dst) or as_region(dst, name="dst")
    source = as_box(src) or as_region(src, name="src")
    if isinstance(target, Region):
        check_writable(target)
    if target.size != source.size:
        raise ValueError(
            f"dst has {target.size} bytes but src has {source.size}; "
            f"slice one of them: dst is {target!r} and src is {source!r}"
        )
    if not target.size:
        return
    one = target._as_region() if isinstance(target, Box) else target
    other = source._as_region() if isinstance(source, Box) else source
    if one._item is not other._item or one._parts:
        check_elements(one, other)
    if not (isinstance(dst, NO_ARRAYS) or isinstance(src, NO_ARRAYS)):
        check_shapes(one._recipe[1], other._recipe[1], one.size, "dst and src")
    _copy(target, source, stream)


def start(move: Move, source: Program, allowed: list[Module] | None) -> Completion:
    """Start an unpack of a message's first bytes, whose packed side lies as `source` does."""
    if source.contiguous:
        return select(move, allowed).start(move)
    first, theirs = move.user, move.packed
    two_devices = first.device and theirs.device and first.device is not theirs.device
    if move.program.contiguous and not two_devices:  # where the stream would change sides
        move = Move(source, theirs, first, 0, move.nbytes, True, move.stream, move.watched)
        return select(move, allowed).start(move)
    # The module must reach all that the source spans.
    spanned = Move(move.program, first, theirs + source.low, 0, source.high - source.low, False)
    if started := select(spanned, allowed).copy(move, source):
        return started
    move.fix_stream()
    length = min(move.nbytes, BOUNCE_DEVICE_BYTES if first.device else BOUNCE_BYTES)
    pipeline(move, source, [scratch(first.device, length)], length, allowed)
    return DONE


def _copy(target: Region | Box, source: Region | Box, stream: Any) -> None:
    if isinstance(target, Box) or isinstance(source, Box):
        return _copy_box(target, source, stream)
    first, theirs, size = target._first, source._first, target.size
    distance = theirs.address - first.address if first.device is theirs.device else None
    regular = is_regular(target._layout) and is_regular(source._layout)
    plan = (_planned if regular else _planned.__wrapped__)(target._layout, source._layout, distance)
    if plan is None:
        stream = first.device and first.device.stream(stream, first, theirs)
        bounce = Region._contiguous(scratch(first.device, size), size)
        _copy(bounce, source, stream)
        return _copy(target, bounce, stream)

    if _moves_in_order(target) or _moves_in_order(source):
        ours, other = target._program, source._program
    else:
        (here, layout), (there, their_layout) = plan
        first, theirs = first + here, theirs + there
        ours, other = Program(layout), Program(their_layout)
    watched = first.device is None or theirs.device is None
    move = Move(ours, first, theirs, 0, size, False, stream, watched)
    completion = start(move, other, allowed_modules(None))
    if watched:
        completion.wait()


def _moves_in_order(region: Region) -> bool:
    """On the host, the last value for a place must win. On OpenCL, parts move one by one."""
    if region._first.device is None:
        return region._program.indexed or bool(region._parts)
    return bool(region._parts) and not region._first.device.flat


@lru_cache(maxsize=256)  # a program makes the same copies on every step
def _planned(target: Layout, source: Layout, distance: int | None) -> tuple[Placed, Placed] | None:
    """The two layouts in the order that suits memory best, or None if they may overlap."""
    if distance is not None and may_meet(target, source, distance):
        return None
    return aligned(target, source)


def _copy_box(target: Region | Box, source: Region | Box, stream: Any) -> None:
    """A box is copied to and from contiguous bytes that its device can reach."""
    box, other = (target, source) if isinstance(target, Box) else (source, target)
    assert isinstance(box, Box)
    if isinstance(other, Region) and box._reaches(other):
        return box._move(other._first, box is source, stream)
    bounce = box._bounce_buffer()
    _copy(bounce, source, stream)
    _copy(target, bounce, stream)
