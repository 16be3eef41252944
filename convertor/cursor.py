"""A message in fragments."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, SupportsIndex

from datatypes.arguments import integer, positive

from . import moving
from .external import External
from .memcpy import module
from .memcpy.selection import allowed_modules
from .messages import as_region
from .region import check_writable, shortcut_to
from .segments import Segments


class Completion:
    """A fragment on its way. Until it is complete, leave the buffer and the message alone."""

    def __init__(self, started: module.Completion, nbytes: int) -> None:
        self._started, self._nbytes = started, nbytes

    @property
    def nbytes(self) -> int:
        """The length of the fragment."""
        return self._nbytes

    def test(self) -> bool:
        """Whether the fragment has been moved. Never blocks."""
        return self._started.test()

    def wait(self) -> int:
        """Block until the fragment has been moved, and return its length."""
        self._started.wait()
        return self._nbytes


class Convertor:
    """A message and a position in its packed bytes.

    Each call moves as many bytes as its buffer holds, or as remain, and advances the position.
    Fragments may split elements and come in any order. `memcpy` names the only modules that may
    move them, separated by commas. The `representation` is "native" or "external32".
    """

    def __init__(
        self, message: Any, memcpy: str | None = None, representation: str = "native"
    ) -> None:
        if representation not in ("native", "external32"):
            raise ValueError(
                f'representation must be "native" or "external32", got {representation!r}'
            )
        self._region = region = as_region(message)
        self._allowed = allowed_modules(memcpy)
        self._external = external = External(region) if representation == "external32" else None
        self._size, self._position = (external or region).size, 0
        self._starter = external.start if external else moving.start
        self._shortcut = None if self._allowed or external else shortcut_to(region)
        self._conversion = external.shortcut if external and not self._allowed else None

    @property
    def size(self) -> int:
        """The number of packed bytes in the whole message."""
        return self._size

    @property
    def position(self) -> int:
        """The next packed byte to move. Set it to anything from 0 to `size`."""
        return self._position

    @position.setter
    def position(self, position: SupportsIndex) -> None:
        if type(position) is not int or not 0 <= position <= self._size:
            position = integer("position", position)
            if not 0 <= position <= self._size:
                raise ValueError(f"position must be from 0 to {self._size}, got {position}")
        self._position = position

    def clone(self) -> Convertor:
        """A convertor over the same message, whose position starts here and then is its own."""
        return copy.copy(self)

    def pack(self, out: Any, stream: Any = None) -> int:
        """Pack the next fragment into `out`, and return its length."""
        return self._run(out, stream, True)

    def unpack(self, fragment: Any, stream: Any = None) -> int:
        """Unpack `fragment` at the position, and return how much of it was used."""
        return self._run(fragment, stream, False)

    def ipack(self, out: Any, stream: Any = None) -> Completion:
        """Start to pack the next fragment into `out`."""
        return self._start(self._next(out, stream, packing=True))

    def iunpack(self, fragment: Any, stream: Any = None) -> Completion:
        """Start to unpack `fragment` at the position."""
        return self._start(self._next(fragment, stream, packing=False))

    def segments(self, limit: SupportsIndex = 1024) -> Iterator[Segments]:
        """The runs of memory from the position on, in batches of at most `limit`.

        The position moves past each batch as it is yielded, and the next begins wherever the
        position is by then. The default is Linux's limit for `os.pwritev`.
        """
        if self._external:
            raise ValueError("segments are bytes as they lie in memory, which is not external32")
        limit = positive("limit", limit)

        def batches() -> Iterator[Segments]:
            parts = self._region._parts or (self._region,)
            starts = [0, *accumulate(part.size for part in parts)]
            while (position := self._position) < self.size:
                number = bisect_right(starts, position) - 1
                batch = Segments(parts[number], position - starts[number], position, limit)
                self._position += batch.nbytes
                yield batch

        return batches()

    def __repr__(self) -> str:
        return f"<Convertor at byte {self._position} of {self._region!r}>"

    def _next(self, buffer: Any, stream: Any, *, packing: bool) -> module.Move:
        region = self._region
        if not packing:
            check_writable(region)
        name = "out" if packing else "fragment"
        packed, room = moving.packed_buffer(buffer, name, writable=packing)
        nbytes = min(room, self._size - self._position)
        return module.Move(
            region._layout, region._first, packed, self._position, nbytes, packing, stream
        )

    def _run(self, buffer: Any, stream: Any, packing: bool) -> int:
        if self._conversion and (
            moved := self._conversion.try_window(buffer, self._position, packing)
        ):
            self._position += moved
            return moved
        for shortcuts in module.SHORTCUTS:
            if moved := shortcuts.try_window(
                self._shortcut, buffer, self._position, packing, stream
            ):
                self._position += moved
                return moved
        move = self._next(buffer, stream, packing=packing)
        moving.run(move, self._allowed, self._starter)
        self._position += move.nbytes
        return move.nbytes

    def _start(self, move: module.Move) -> Completion:
        started = self._starter(move, self._allowed)
        self._position += move.nbytes
        return Completion(started, move.nbytes)
