"""Who owns an array's memory, and how to keep them from moving or freeing it."""

import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

LONGEST_LINEAGE = 64  # in case some object's `base` means something else


def lineage(source: Any) -> Iterator[Any]:
    """An array or buffer, what it is a view of, and so on."""
    for _ in range(LONGEST_LINEAGE):
        if source is None:
            return
        yield source
        if isinstance(source, memoryview):
            source = source.obj
        elif hasattr(source, "_b_base_"):  # of ctypes, where `from_buffer` keeps a memoryview
            kept = source._objects.values() if isinstance(source._objects, dict) else ()
            lent = next((each for each in kept if isinstance(each, memoryview)), None)
            source = lent if source._b_base_ is None else source._b_base_
        else:
            source = getattr(source, "base", None)


def held(source: Any) -> list[object]:
    """While this lives, the memory of a host array stays where it is.

    A reference alone would not do: a NumPy view lets `resize(refcheck=False)` move its memory, and
    an `mmap` under it be closed.
    """
    if type(source) is np.ndarray:
        owner = source if source.base is None else source.base
        if type(owner) is np.ndarray and owner.base is None:  # the common case, at once
            return [source, weakref.ref(owner)]
    holds = [source]
    for each in lineage(source):
        if isinstance(each, np.ndarray):
            holds.append(weakref.ref(each))  # which `resize` respects
        else:
            with suppress(TypeError, ValueError, BufferError):
                holds.append(memoryview(each))
    return holds


def storage_as_numpy(tensor: Any) -> np.ndarray[Any, Any]:
    """All of a host tensor's storage. As after any `numpy()`, that can no longer be resized."""
    torch = sys.modules["torch"]
    whole: np.ndarray[Any, Any] = (
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
    )
    return whole


class Storage:
    """That of a tensor on a device, which nothing can keep PyTorch from resizing."""

    def __init__(self, tensor: Any, export: object) -> None:
        self._storage, self._export = tensor.untyped_storage(), export
        self._place = self._storage.data_ptr(), self._storage.nbytes()

    def check(self) -> None:
        if (self._storage.data_ptr(), self._storage.nbytes()) != self._place:
            raise BufferError(
                "the tensor has been resized since its message was made; make a new one"
            )
