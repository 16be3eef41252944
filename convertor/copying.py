"""From one layout to another, between any two memories."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from datatypes.axes import aligned, may_meet
from datatypes.folding import Placed
from datatypes.layout import Layout, Run, is_regular

from .memcpy.module import DONE, Completion, Module, Move
from .memcpy.selection import allowed_modules, select
from .messages import as_region
from .region import Region, check_writable
from .scratch import scratch
from .textures import Box, as_box

RELAYED_BYTES = 256 << 10  # on the host, so that a fragment stays in the cache
RELAYED_DEVICE_BYTES = 16 << 20


def copy(dst: Any, src: Any, stream: Any = None) -> None:
    """Copy the bytes of `src` into `dst`. Each is any message in any memory, or a CUDA array.

    Their sizes must be equal. If they overlap, all of `src` is read first, as in NumPy. With host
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
    if target.size:
        _copy(target, source, stream)


def start(move: Move, source: Layout, allowed: Sequence[Module] | None) -> Completion:
    """Start an unpack of a message's first bytes, whose "packed" side lies as `source` does."""
    if isinstance(source, Run):
        return select(move, allowed).start(move)
    first, theirs = move.user, move.packed
    two_devices = first.device and theirs.device and first.device is not theirs.device
    if isinstance(move.layout, Run) and not two_devices:  # where the stream would change sides
        move = Move(source, theirs, first, 0, move.nbytes, True, move.stream, move.watched)
        return select(move, allowed).start(move)
    low, high, _, _ = source.reach  # the module must reach all of that
    module = select(Move(move.layout, first, theirs + low, 0, high - low, False), allowed)
    return module.copy(move, source) or _in_fragments(move, source, allowed)


def _copy(target: Region | Box, source: Region | Box, stream: Any) -> None:
    if isinstance(target, Box) or isinstance(source, Box):
        return _copy_box(target, source, stream)
    first, theirs, size = target._first, source._first, target.size
    distance = theirs.address - first.address if first.device is theirs.device else None
    regular = is_regular(target._layout) and is_regular(source._layout)
    plan = (_planned if regular else _planned.__wrapped__)(target._layout, source._layout, distance)
    if plan is None:
        stream = first.device and first.device.stream(stream, first, theirs)
        spare = Region._dense(scratch(first.device, size), size)
        _copy(spare, source, stream)
        return _copy(target, spare, stream)

    (here, layout), (there, their_layout) = plan
    watched = first.device is None or theirs.device is None
    move = Move(layout, first + here, theirs + there, 0, size, False, stream, watched)
    completion = start(move, their_layout, allowed_modules(None))
    if watched:
        completion.wait()


@lru_cache(maxsize=256)  # a program makes the same copies on every step
def _planned(target: Layout, source: Layout, distance: int | None) -> tuple[Placed, Placed] | None:
    """None if they may overlap."""
    if distance is not None and may_meet(target, source, distance):
        return None
    return aligned(target, source)


def _copy_box(target: Region | Box, source: Region | Box, stream: Any) -> None:
    """A box is copied to and from contiguous bytes that its device can reach."""
    box, other = (target, source) if isinstance(target, Box) else (source, target)
    assert isinstance(box, Box)
    if isinstance(other, Region) and box._reaches(other):
        return box._move(other._first, box is source, stream)
    spare = box._spare()
    _copy(spare, source, stream)
    _copy(target, spare, stream)


def _in_fragments(move: Move, source: Layout, allowed: Sequence[Module] | None) -> Completion:
    """Pack and unpack in turn, through a buffer beside the target."""
    device = move.user.device
    length = min(move.nbytes, RELAYED_DEVICE_BYTES if device else RELAYED_BYTES)
    spare = scratch(device, length)
    legs = [(select(leg, allowed), leg) for leg in move.legs(source, 0, length, spare)]
    for position in range(0, move.nbytes, length):
        for module, leg in legs:
            leg.start, leg.nbytes = position, min(length, move.nbytes - position)
            module.start(leg).wait()
    return DONE
