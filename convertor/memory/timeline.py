"""Work that is repeated on one device, as a plan's steps are."""

from collections.abc import Callable, Sequence
from typing import Protocol

from .in_flight import Event

Flags = Callable[[int], None]
Ending = Callable[[], bool]  # it keeps memory, and says whether the queued work has done with that


class Timeline(Protocol):
    """The stream of that work, whichever it is from one call to the next. It stands for a stream.

    All between `open` and `close` is ordered at once against the producers of some pointers, and
    after what came before. So its moves can have "lasting" pointers, which cost no more ordering.
    It keeps a list of their memory until the work is complete, or its graph is gone.
    """

    stream: int
    capturing: bool

    def open(self) -> None: ...

    def close(self) -> None: ...

    def record(self) -> Event: ...

    def writing(self, addresses: Sequence[int], values: Sequence[int] | None = None) -> Flags:
        """A call that queues writes of 32 bits to pinned memory: the `values`, or its argument."""

    def awaiting(self, addresses: Sequence[int], values: Sequence[int] | None = None) -> Flags:
        """A call that holds the stream until words reach its argument, or their `values`.

        They have 32 bits and wrap around. The word above each, if it is set, ends the wait too.
        """
