"""What a memcpy module is asked to do, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from datatypes.folding import Placed
from datatypes.layout import Layout, Run

from ..memory import Pointer


@dataclass(slots=True)
class Move:
    """`nbytes` of a layout, from the packed position `start`, to or from a packed buffer.

    It has been checked: both sides lie within their buffers, apart, and `nbytes` is positive.
    """

    layout: Layout
    user: Pointer  # the layout's first byte
    packed: Pointer  # the window's first byte
    start: int
    nbytes: int
    packing: bool
    stream: Any = None
    watched: bool = True  # false if nobody will wait, so that a stream must order it or it be done
    uncached: bool = False  # a hint to write past the host's cache

    @classmethod
    def dense(cls, source: Pointer, target: Pointer, nbytes: int, stream: Any) -> "Move":
        return cls(Run(nbytes), source, target, 0, nbytes, True, stream)

    def fix_stream(self) -> None:
        """Decide on the stream now, so that all the steps of the move share it."""
        if device := self.user.device:
            self.stream = device.stream(self.stream, self.user, self.packed)

    def legs(self, other: Layout, done: int, length: int, spare: Pointer) -> tuple["Move", "Move"]:
        """A fragment's moves into `spare` and out of it. `other` is the packed side's layout."""
        length = min(length, self.nbytes - done)
        ours = replace(self, packed=spare, start=self.start + done, nbytes=length, watched=True)
        theirs = Move(other, self.packed, spare, done, length, not self.packing, self.packed_stream)
        return (ours, theirs) if self.packing else (theirs, ours)

    @property
    def packed_stream(self) -> Any:
        """A stream belongs to one device: the message's, if it has one."""
        return self.stream if self.user.device in (None, self.packed.device) else None

    @property
    def on_host(self) -> bool:
        return self.user.device is None and self.packed.device is None


@dataclass(slots=True)
class Strand:
    """The first `count` of a message's elements of one type."""

    dtype: np.dtype[Any]
    count: int
    first: Pointer
    layout: Layout
    where: Placed  # among the message's packed bytes


class Completion:
    """A move that has started. This base class stands for one that is already complete."""

    def test(self) -> bool:
        """Whether the move is complete. Never blocks."""
        return True

    def wait(self) -> None:
        """Block until the move is complete."""


DONE = Completion()


class Module(ABC):
    """A way to carry out moves. Of those that do not refuse one, the highest priority gets it."""

    name: str
    priority: int

    @abstractmethod
    def refusal(self, move: Move) -> str | None:
        """Why this module cannot serve `move`, or None if it can."""

    @abstractmethod
    def start(self, move: Move) -> Completion:
        """Start `move`, and keep its memory alive until it is complete."""

    def start_together(self, moves: Sequence[Move], recurring: bool) -> list[Completion]:
        """Start moves of whole messages that share their memories, direction and stream.

        `recurring` ones will come again, so what is worked out for them is worth keeping.
        """
        return [self.start(move) for move in moves]

    def copy(self, move: Move, source: Layout) -> Completion | None:
        """Start an unpack from position 0 whose "packed" side has a layout too, or return None."""
        return None

    @abstractmethod
    def describe(self, move: Move) -> str:
        """The copies that `move` would take, in a few words."""

    def absence(self) -> str | None:
        """Why this module can serve nothing on this machine, or None if it can."""
        return None


class Staging(Protocol):
    address: int
    nbytes: int

    def pack(self) -> None:
        """Return when the message is in the buffer."""

    def unpack(self, nbytes: int) -> None:
        """Start to unpack the first `nbytes`, on the current stream."""


class Shortcuts(Protocol):
    """A built-in module's quick way for its common calls, on an array or a region's shortcut.

    It declines everything else, mistakes included, and leaves it to the general way, which holds
    all the error messages.
    """

    def try_pack(self, message: Any, out: Any, stream: Any) -> Any:
        """What `pack` returns, or None to decline."""

    def try_unpack(self, packed: Any, message: Any, stream: Any) -> bool:
        """False to decline."""

    def try_window(self, message: Any, buffer: Any, start: int, packing: bool, stream: Any) -> int:
        """The length of the fragment that it moved, or 0 to decline."""

    def try_stage(self, message: Any, packing: bool, pinned: bool) -> Staging | None:
        """A staging buffer for one device message, in pinned or device memory; None to decline."""


SHORTCUTS: list[Shortcuts] = []
# The modules that may take their shortcuts, since no outside module is known to outrank them.
UNRIVALLED: set[str] = set()
