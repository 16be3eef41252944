"""Where bytes live: in host memory, or on a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from datatypes.layout import Layout

# Who lent a piece of device memory, which decides how to order work against the lender's own.
Lender = Literal["cupy", "torch", "cuda_array_interface", "dlpack"]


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


class Device(ABC):
    """What the convertor needs from a device, besides the moves that its memcpy module does."""

    @abstractmethod
    def empty(self, nbytes: int) -> Any:
        """A new flat uint8 array for the user."""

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
    def check_stream(self, stream: Any) -> None:
        """Raise TypeError unless `stream` is None or one of this device API's streams."""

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
