"""Where bytes live: in host memory, or on a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datatypes.layout import DeviceIndices, Layout

if TYPE_CHECKING:
    from .arrays import Array
    from .memcpy.lane import Lane
    from .memcpy.module import Completion, Strand

# Who lent a piece of device memory, which decides how to order work against the lender's own.
# "pinned" and "scratch" are from the methods of `Device` that have those names.
Lender = Literal[
    "cupy", "torch", "cuda_array_interface", "dlpack", "opencl", "several", "pinned", "scratch"
]


@dataclass(slots=True)
class Pointer:
    """An address, with the object that keeps it valid."""

    owner: Any
    address: int
    device: Device | None = None  # None for the host
    readonly: bool = False
    lender: Lender | None = None

    def __add__(self, nbytes: int) -> Pointer:
        return Pointer(self.owner, self.address + nbytes, self.device, self.readonly, self.lender)

    @property
    def place(self) -> str:
        return f"{self.device or 'host'} memory"

    def separate_parts(self) -> list[tuple[Pointer, Layout]]:
        """The parts of a message in several buffers, if its device must move each by itself."""
        apart = self.device and not self.device.flat and isinstance(self.owner, Parts)
        return self.owner.parts if apart else []


class Parts:
    """The owner of a message that lies in several buffers, with other memory between them."""

    def __init__(self, parts: list[tuple[Pointer, Layout]]) -> None:
        self.parts, self.pointers = parts, [pointer for pointer, _ in parts]
        self._spans = [(p.address + at.reach.low, p.address + at.reach.high) for p, at in parts]

    def pointer(self) -> Pointer:
        first, lenders = self.pointers[0], {pointer.lender for pointer in self.pointers}
        readonly = any(pointer.readonly for pointer in self.pointers)
        lender = first.lender if lenders in ({"cupy"}, {"torch"}, {None}) else "several"
        return Pointer(self, first.address, first.device, readonly, lender)

    def meet(self, begin: int, end: int) -> bool:
        return any(low < end and begin < high for low, high in self._spans)


def lies_among(first: Pointer, layout: Layout, address: int, nbytes: int) -> bool:
    """Whether any of `nbytes` at `address` lies between a message's lowest and highest byte."""
    low, high, _, _ = layout.reach
    if not low - nbytes < address - first.address < high:
        return False
    return not isinstance(first.owner, Parts) or first.owner.meet(address, address + nbytes)


class Allocation(NamedTuple):
    """Device memory that other processes on the node can map."""

    handle: bytes
    number: int  # which no other allocation of this process has had
    base: int
    nbytes: int


class Device(ABC):
    """What the convertor needs from a device, besides the moves that its memcpy module does."""

    api: str  # the name of that module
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
    def settle(self, pointer: Pointer, stream: Any) -> None:
        """Block until the work queued by the memory's lender, and on `stream`, is complete."""

    @abstractmethod
    def stream(self, given: Any, *ends: Pointer) -> Any:
        """The stream that was given, or for None the one that a move between `ends` takes now.

        TypeError if it is no stream.
        """

    @abstractmethod
    def lane(self, beside: Any) -> Lane:
        """A new stream, on the device of the stream `beside`."""

    @abstractmethod
    def indices(
        self, given: Array, length: int
    ) -> tuple[DeviceIndices, tuple[int, int] | None] | None:
        """A copy of the indices, from 0 up; and their extremes, if any is out of range.

        None leaves them to the host.
        """

    def combine(
        self, strand: Strand, packed: Pointer, operation: str, stream: Any
    ) -> Completion | None:
        """Start to accumulate into a strand, or return None to leave that to the host."""
        return None

    def wake(self) -> None:
        """Work is about to come. A device that processes take turns on should turn to this one."""
        return None

    def export(self, address: int) -> Allocation | None:
        """The allocation at an address, if it can be shared."""
        return None

    def holds(self, allocation: Allocation) -> bool:
        """Whether an exported allocation is still there."""
        return False

    def attach(self, allocation: Allocation) -> Pointer | None:
        """The first byte of another process's allocation, if this device can reach it."""
        return None

    def shortcut(self, layout: Layout, first: Pointer) -> object:
        """What this device's entry in `SHORTCUTS` knows a prepared message by, if it has one."""
        return None


def host_bytes(pointer: Pointer, nbytes: int) -> NDArray[np.uint8]:
    """A flat uint8 array over existing host memory, which keeps its owner alive."""
    if nbytes == 0:  # NumPy refuses a null address
        return np.empty(0, np.uint8)
    data = (pointer.address, pointer.readonly)
    interface = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": data}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=pointer.owner))


def out_of_memory(nbytes: int, kind: str) -> MemoryError:
    return MemoryError(
        f"there is no room for {nbytes} bytes of {kind} memory; free some, or move the message in "
        "fragments with a Convertor or `connect`"
    )
