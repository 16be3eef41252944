"""Memory that its owner can move whoever holds it: PyTorch's and ctypes'. Each move checks it."""

import ctypes
import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Resizable(ABC):
    """An owner of memory, and where that memory was when its message was made."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._was = self._place()

    @abstractmethod
    def _place(self) -> tuple[int, int]:
        """Its address and size."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resizable) and other._was == self._was

    def check(self) -> None:
        if self._place() != self._was:
            raise BufferError(
                "the buffer has been resized since its message was made; make a new one"
            )

    def forbid_resizing(self) -> None:  # noqa: B027
        """For good, if that is possible, since a NumPy view of the memory is handed out."""


class CtypesObject(Resizable):
    def _place(self) -> tuple[int, int]:
        return ctypes.addressof(self._owner), ctypes.sizeof(self._owner)


class TensorStorage(Resizable):
    def _place(self) -> tuple[int, int]:
        return self._owner.data_ptr(), self._owner.nbytes()

    def forbid_resizing(self) -> None:
        storage_as_numpy(self._owner)


def storage_as_numpy(storage: Any) -> np.ndarray[Any, Any]:
    """All of a host tensor's storage. As after any `numpy()`, that can no longer be resized."""
    torch = sys.modules["torch"]
    whole: np.ndarray[Any, Any] = (
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    )
    return whole
