"""A device, as a place where bytes live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from datatypes.layout import DeviceIndices

from .array import Array
from .pointer import Pointer
from .stream import Stream
from .timeline import Timeline

Ending = Callable[[], bool]  # it keeps memory, and says whether the queued work has done with that


class Allocation(NamedTuple):
    """Device memory that other processes on the node can map."""

    handle: bytes
    number: int  # which no other allocation of this process has had
    base: int
    nbytes: int


class Index(NamedTuple):
    """An index array of a `take`, for an axis of `length` whose items are `step` units apart."""

    values: Array
    length: int
    step: int


class Device(ABC):
    """What the convertor needs from a device, besides the moves that its memcpy module does."""

    api: str  # the name of that module
    memory: str  # as DLPack and MPI know it: "cuda", "rocm" or "opencl"
    flat: bool  # whether its addresses are real, so that one leads to any other

    @abstractmethod
    def empty(self, nbytes: int, beside: Pointer, stream: Any) -> Any:
        """A new flat uint8 array for the user, to pack the message `beside` it into."""

    @abstractmethod
    def bytes(self, pointer: Pointer, nbytes: int) -> Any:
        """A flat uint8 array over existing memory."""

    @abstractmethod
    def scratch(self, nbytes: int) -> Pointer:
        """Pooled device memory that no queued work touches."""

    @abstractmethod
    def pinned(self, nbytes: int) -> Pointer:
        """Pooled host memory that the device can reach and no queued work touches."""

    @abstractmethod
    def synchronize(self, pointer: Pointer, stream: Any) -> None:
        """Block until the work queued by the memory's producer, and on `stream`, is complete."""

    @abstractmethod
    def stream(self, given: Any, *ends: Pointer) -> Any:
        """The stream that was given, or for None the one that a move between `ends` takes now.

        TypeError if it is no stream.
        """

    def kept_stream(self, given: Any, pointer: Pointer) -> Any:
        """`stream`, for a move that starts later, on any thread, but is ordered as one is now."""
        return self.stream(given, pointer)

    @abstractmethod
    def new_stream(self, beside: Any) -> Stream:
        """A stream of the library's own, on the device of the stream `beside`."""

    @abstractmethod
    def indices(self, given: Sequence[Index], origin: int) -> DeviceIndices | None:
        """`origin` plus each index times its step, summed over the arrays, which broadcast.

        None leaves them to the host, which also names an index that is out of range.
        """

    def rows_by_key(
        self, keys: Array, size: int, home: int, drop: bool, in_place: bool, rows: Any
    ) -> tuple[list[tuple[int, Any]], Any, Any] | None:
        """The groups, the leavers and the fillers of a `Grouping`, as indices on this device.

        None leaves them to the host, which also names a key that is out of range.
        """
        return None

    def timeline(
        self,
        stream: Any,
        pointers: list[Pointer],
        memory: list[Any],
        end_later: Callable[[Ending], None],
    ) -> Timeline | None:
        """For repeated work on `stream`, or the current one. None if each move orders itself.

        The timeline's finaliser gives `end_later` what is left to do.
        """
        return None

    def lies_on_host(self, pointer: Pointer, low: int, high: int) -> bool:
        """Whether the buffer of `pointer` was made over any of these host addresses."""
        return False

    def export(self, address: int) -> Allocation | None:
        """The allocation at an address, if it can be shared."""
        return None

    def attach(self, allocation: Allocation) -> Pointer | None:
        """The first byte of another process's allocation, if this device can reach it."""
        return None


def out_of_memory(nbytes: int, kind: str) -> MemoryError:
    return MemoryError(
        f"there is no room for {nbytes} bytes of {kind} memory; free some, or move the message in "
        "fragments with a Convertor"
    )
