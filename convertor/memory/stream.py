"""A stream of the library's own, which waits only for what it is told to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .in_flight import Event
from .pointer import Pointer


class Stream(ABC):
    handle: Any  # the CuPy stream, or the pyopencl queue

    @abstractmethod
    def own(self, pointer: Pointer) -> Pointer:
        """The same memory, for moves that are not to be ordered against its producer's work."""

    @abstractmethod
    def record(self, stream: Any) -> Event:
        """An event after all the work that is on any stream of this device."""

    @abstractmethod
    def follow(self, stream: Any, event: Event) -> None:
        """Make later work on any stream of this device wait for the event."""

    @abstractmethod
    def using(self, array: Any, stream: Any) -> AbstractContextManager[tuple[Any, Any]]:
        """The array and a user's stream, or its library's own, made the one that works on it."""

    @abstractmethod
    def pinned(self, nbytes: int) -> Pointer:
        """Host memory for long use, which no pool rounds up or keeps."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A new array on the device."""

    @abstractmethod
    def mapped(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Pointer]:
        """A new array for the device that lies in host memory, and its first byte there."""

    def indexed(self, array: Any, where: tuple[Any, ...], stream: Any) -> Any:
        """`array[where]`, for an array and a stream that `using` has given."""
        return array[where]

    def when_possible(self, call: Callable[[], None]) -> None:
        """For a finaliser, which may have interrupted this very thread in the middle of a move."""
        call()

    def on_host(self, array: Any, writing: bool) -> AbstractContextManager[object]:
        """While the host uses a `mapped` array."""
        return nullcontext()
