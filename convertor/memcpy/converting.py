"""Moves a strand's numbers to or from external32: by a device's kernel, or by way of the host."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from datatypes.folding import Placed
from datatypes.layout import Layout, Run

from ..memory import Pointer, host_bytes
from ..scratch import scratch
from .accelerator import Accelerator
from .codecs import Bytes, Codec, decode, encode
from .flag import Flag
from .kernels import paired
from .kernels.source import integer
from .locks import fork_safe_lock
from .module import DONE, Completion, Module, Move
from .registry import BUILT_IN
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

    def start(self, which: range, window: Move, module: Module | None) -> Completion:
        """Move whole numbers. The window counts in external bytes, in the message's memory."""
        device, codec = cast("Accelerator | None", self.first.device), self.codec
        if device is None or codec.is_long_double:
            return self._on_host(which, window, module)

        flag = Flag(device) if window.packing and codec.external < codec.native else None
        offset, where = self.where
        element, failed = integer(*codec), flag.pointer if flag else None
        job = paired.job(self.layout, where, which, element, device, failed)
        move = replace(window, user=self.first, packed=window.packed + (offset - window.start))
        if flag is None:
            return device.launch(job, move)
        device.launch(job, replace(move, watched=True), failed).wait()
        return self._on_host(which, window, module) if flag.is_set() else DONE  # to name the value

    def split(
        self, number: int, skip: int, piece: Bytes, window: Move, module: Module | None
    ) -> None:
        """Move the part of one number that begins `skip` bytes into it."""
        codec, stop, one = self.codec, skip + len(piece), range(number, number + 1)
        move = _window(self.layout, self.first, one, codec.native, window)
        native, whole = host_bytes(move.packed, move.nbytes), np.empty(codec.external, np.uint8)

        def run(packing: bool) -> None:
            move.packing = packing
            (module or select(move)).start(move).wait()

        if window.packing:
            run(packing=True)
            encode(codec, native, whole)
            piece[:] = whole[skip:stop]
            return
        if self.first.device:  # so that no other thread waits behind this stream's work
            self.first.device.settle(self.first, window.stream)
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

    def _on_host(self, which: range, window: Move, module: Module | None) -> Completion:
        codec, packing, (offset, where) = self.codec, window.packing, self.where
        origin = window.packed + (offset - window.start)
        native = _window(self.layout, self.first, which, codec.native, window)
        external = _window(where, origin, which, codec.external, window)
        in_place = isinstance(where, Run) and origin.device is None
        if in_place:
            external.packed = origin + external.start
        elif origin.device is None:
            external.user.address %= 2**64  # only the window is in the buffer, and this may wrap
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


def _window(layout: Layout, first: Pointer, which: range, width: int, like: Move) -> Move:
    """The move of some numbers to or from new host memory."""
    start, nbytes = which.start * width, len(which) * width
    return Move(layout, first, scratch(None, nbytes), start, nbytes, like.packing, like.stream)


def _decoded(codec: Codec, external: Bytes) -> Bytes:
    native = np.empty(codec.native, np.uint8)
    decode(codec, native, external)
    return native
