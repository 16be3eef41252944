"""The step that every call ends in: a window of a region, to or from a packed buffer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from datatypes.layout import Run

from .arrays import as_array
from .memcpy.module import DONE, Completion, Module, Move
from .memcpy.selection import select
from .memory import Pointer, lies_among
from .scratch import scratch

Start = Callable[[Move, Sequence[Module] | None], Completion]


def packed_buffer(source: Any, name: str, *, writable: bool) -> tuple[Pointer, int]:
    """The first byte and the size of a contiguous buffer."""
    array = as_array(source, name)
    nbytes = array.contiguous_bytes()
    if nbytes is None:
        raise BufferError(
            f"{name} must be contiguous, got shape {array.shape} with strides {array.strides}; "
            "use `copy` between two views"
        )
    if writable and array.pointer.readonly:
        raise BufferError(f"{name} must be writable, got a read-only {type(source).__name__}")
    return array.pointer, nbytes


def start(move: Move, allowed: Sequence[Module] | None) -> Completion:
    if move.nbytes == 0:
        return DONE
    module = select(move, allowed)
    return through_scratch(move, module.start, [module]) if aliased(move) else module.start(move)


def run(move: Move, allowed: Sequence[Module] | None, start: Start = start) -> None:
    """Start `move`, and return once the caller is free to use its host memory, if it has any."""
    move.watched = move.user.device is None or move.packed.device is None
    completion = start(move, allowed)
    if move.watched:
        completion.wait()


def aliased(move: Move) -> bool:
    among = lies_among(move.user, move.layout, move.packed.address, move.nbytes)
    return among and move.user.device is move.packed.device


def through_scratch(
    move: Move, begin: Callable[[Move], Completion], allowed: Sequence[Module] | None = None
) -> Completion:
    """`begin` the move with its packed bytes in new memory beside the message.

    That serves packed bytes which are in another memory, or among the message's own.
    """
    move.fix_stream()
    spare = scratch(move.user.device, move.nbytes)
    dense = replace(move, layout=Run(move.nbytes), user=spare, start=0)
    if move.packing:
        begin(replace(move, packed=spare, watched=False))
        return start(dense, allowed)
    run(dense, allowed)
    return begin(replace(move, packed=spare))
