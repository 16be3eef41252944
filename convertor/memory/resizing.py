"""The storage behind a PyTorch tensor, which may be resized under a message."""

import sys
from typing import Any

import numpy as np


def storage_as_numpy(tensor: Any) -> np.ndarray[Any, Any]:
    """All of a host tensor's storage. As after any `numpy()`, that can no longer be resized."""
    torch = sys.modules["torch"]
    whole: np.ndarray[Any, Any] = (
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
    )
    return whole


class Storage:
    """The storage of a tensor on a device. Nothing can keep PyTorch from resizing it."""

    def __init__(self, tensor: Any, export: object) -> None:
        self._storage, self._export = tensor.untyped_storage(), export
        self._place = self._storage.data_ptr(), self._storage.nbytes()

    def check(self) -> None:
        if (self._storage.data_ptr(), self._storage.nbytes()) != self._place:
            raise BufferError(
                "the tensor has been resized since its message was made; make a new one"
            )
