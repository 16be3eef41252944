"""Moves numbers of one width to or from external32: by a kernel, or by way of the host."""

from dataclasses import dataclass, field

import numpy as np

from datatypes.folding import Placed
from datatypes.layout import Layout, Run

from ..memory.in_flight import DONE, Completion
from ..memory.locks import fork_safe_lock
from ..memory.pointer import Pointer, host_bytes
from ..memory.pool import scratch
from ..moves.move import Module, Move
from .built_in import BUILT_IN
from .codecs import Bytes, Codec, decode, encode
from .flag import Flag
from .kernels import paired
from .kernels.source import integer
from .selection import select

# Two fragments that share a number each read it, change their part and write it back.
_sharing = fork_safe_lock()


@dataclass
class Numbers:
    """All of a message's numbers that have one codec."""

    codec: Codec
    first: Pointer
    layout: Layout
    where: Placed  # among the external bytes
    # Long doubles that have come in part: the bytes, which rounding may have lost, and their count.
    _begun: dict[int, tuple[Bytes, int]] = field(default_factory=dict)

    def start(self, which: range, fragment: Move, module: Module | None) -> Completion:
        """Move whole numbers. The fragment counts in external bytes, in the message's memory."""
        device, codec = self.first.device, self.codec
        if device is None or not codec.is_plain:
            return self._on_host(which, fragment, module)

        flag = Flag(device) if fragment.packing and codec.external < codec.native else None
        offset, where = self.where
        element, failed = integer(*codec[:3]), flag.pointer if flag else None
        job = paired.job(self.layout, where, which, element, device, failed)
        move = fragment.replace(user=self.first, packed=fragment.packed + (offset - fragment.start))
        if flag is None:
            started: Completion = device.launch(job, move)
            return started
        device.launch(job, move.replace(watched=True), failed).wait()
        return (
            self._on_host(which, fragment, module) if flag.is_set() else DONE
        )  # to name the value

    def split(
        self, number: int, skip: int, piece: Bytes, fragment: Move, module: Module | None
    ) -> None:
        """Move the part of one number that begins `skip` bytes into it."""
        codec, stop, one = self.codec, skip + len(piece), range(number, number + 1)
        move = _fragment(self.layout, self.first, one, codec.native, fragment)
        native, whole = host_bytes(move.packed, move.nbytes), np.empty(codec.external, np.uint8)

        def run(packing: bool) -> None:
            move.packing = packing
            (module or select(move)).start(move).wait()

        if fragment.packing:
            run(packing=True)
            encode(codec, native, whole)
            piece[:] = whole[skip:stop]
            return
        if self.first.device:  # so that no other thread waits behind this stream's work
            self.first.device.synchronize(self.first, fragment.stream)
        with _sharing:
            run(packing=True)
            encode(codec, native, whole, checked=False)
            earlier, seen = self._begun.pop(number, (whole, 0))
            if not np.array_equal(_decoded(codec, earlier), _decoded(codec, whole)):
                earlier, seen = whole, 0  # something else has been written there since
            earlier[skip:stop] = piece
            if codec.is_long_double and seen + len(piece) < codec.external:
                self._begun[number] = earlier, seen + len(piece)
            decode(codec, native, earlier)
            run(packing=False)

    def _on_host(self, which: range, fragment: Move, module: Module | None) -> Completion:
        codec, packing, (offset, where) = self.codec, fragment.packing, self.where
        origin = fragment.packed + (offset - fragment.start)
        native = _fragment(self.layout, self.first, which, codec.native, fragment)
        external = _fragment(where, origin, which, codec.external, fragment)
        in_place = isinstance(where, Run) and origin.device is None
        if in_place:
            external.packed = origin + external.start
        external.packing = not packing

        def run(move: Move) -> None:
            if move is native:
                (module or select(move)).start(move).wait()
            elif not in_place:
                select(move, BUILT_IN).start(move).wait()

        run(native if packing else external)
        ends = [host_bytes(each.packed, each.nbytes) for each in (native, external)]
        (encode if packing else decode)(codec, ends[0], ends[1])
        run(external if packing else native)
        return DONE


def _fragment(layout: Layout, first: Pointer, which: range, width: int, like: Move) -> Move:
    """The move of some numbers to or from new host memory."""
    start, nbytes = which.start * width, len(which) * width
    return Move(layout, first, scratch(None, nbytes), start, nbytes, like.packing, like.stream)


def _decoded(codec: Codec, external: Bytes) -> Bytes:
    native = np.empty(codec.native, np.uint8)
    decode(codec, native, external)
    return native
