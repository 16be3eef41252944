"""The owners of memory that a move must consult: PyTorch's and ctypes'."""

import ctypes
import sys
from typing import Any

import numpy as np


class Owner:
    """An object that memory belongs to, and where that memory was when its message was made."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._was = self._place()

    def _place(self) -> object:
        """What changes if the source moves its memory, whoever holds it."""

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Owner) and other._source is self._source and other._was == self._was
        )

    def __hash__(self) -> int:
        return id(self._source)

    def check(self) -> None:
        if self._place() != self._was:
            raise BufferError(
                "the buffer has been resized, or given other data, since its message was made; "
                "make a new one"
            )

    def check_base(self) -> None:
        """Refuse a view that its base has left, since the program's exchange is meant for that."""

    def note_write(self) -> None:
        """Tell the source that its memory is written."""

    def forbid_resizing(self) -> None:
        """For good, if that is possible, since a NumPy view of the memory is handed out."""


class CtypesObject(Owner):
    def _place(self) -> object:
        return ctypes.addressof(self._source), ctypes.sizeof(self._source)


class TensorStorage(Owner):
    def _place(self) -> object:
        return self._source.data_ptr(), self._source.nbytes()

    def forbid_resizing(self) -> None:
        storage_as_numpy(self._source)


class Tensor(Owner):
    """`tensor.data = ...` gives it another storage. Autograd sees a write only by its version."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._base = None if source._base is None else Tensor(source._base)

    def _place(self) -> object:
        return self._source.data_ptr()

    def check_base(self) -> None:
        if self._base is not None:
            self._base.check()

    def note_write(self) -> None:
        sys.modules["torch"].autograd.graph.increment_version(self._source)


def storage_as_numpy(storage: Any) -> np.ndarray[Any, Any]:
    """All of a host tensor's storage. As after any `numpy()`, that can no longer be resized."""
    torch = sys.modules["torch"]
    whole: np.ndarray[Any, Any] = (
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    )
    return whole
