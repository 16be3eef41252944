"""The copy of contiguous bytes, and what a buffer's flags forbid."""

from typing import Any

import pyopencl as cl

from datatypes.layout import Run

from ...memory.pointer import Pointer, host_bytes
from ...moves.move import Move
from .commands import Commands

flags = cl.mem_flags


def check_readable(move: Move) -> None:
    source = move.user if move.packing else move.packed
    if source.device and source.owner.flags & flags.WRITE_ONLY:
        raise BufferError(
            "this move needs a kernel, which must not read a WRITE_ONLY buffer; create that as "
            "READ_WRITE, or copy it whole into one that is"
        )


def allows_copy(move: Move) -> bool:
    """Whether the buffers' flags let the host make its part of a contiguous move."""
    source, target = (move.user, move.packed) if move.packing else (move.packed, move.user)
    if source.device and target.device:
        return True
    if source.device:
        return not source.owner.flags & (flags.HOST_NO_ACCESS | flags.HOST_WRITE_ONLY)
    return not target.owner.flags & (flags.HOST_NO_ACCESS | flags.HOST_READ_ONLY)


def from_device(move: Move) -> Move:
    """The same contiguous move of a host message, with the device's side as the message."""
    host = move.user + move.start
    return Move(Run(move.nbytes), move.packed, host, 0, move.nbytes, not move.packing, move.stream)


def offset_of(pointer: Pointer) -> int:
    return int(pointer.owner.offset(pointer.address))


def add_copy(
    commands: Commands, user: Pointer, packed: Pointer, nbytes: int, packing: bool
) -> None:
    ends, options = [], dict[str, Any]()
    for pointer, offset in zip(
        (packed, user) if packing else (user, packed), ("dst_offset", "src_offset"), strict=True
    ):
        ends.append(pointer.owner.buffer if pointer.device else host_bytes(pointer, nbytes))
        options |= {offset: offset_of(pointer)} if pointer.device else {"is_blocking": False}
    if user.device and packed.device:
        options["byte_count"] = nbytes
    commands.add(cl.enqueue_copy, *ends, **options)
