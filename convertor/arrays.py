"""Any array, through whichever protocol it speaks, as an address with a shape and strides."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from datatypes import Datatype
from datatypes.folding import strided, strided_bytes
from datatypes.layout import Layout, Run
from datatypes.numpy_types import from_numpy

from . import dlpack
from .memcpy import cuda, opencl
from .memcpy.host import engine
from .memory import Lender, Pointer
from .owners import Storage, held, storage_as_numpy


@dataclass(slots=True)
class Array:
    pointer: Pointer  # the element whose indices are all 0
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def elements(self, item: Datatype | None = None) -> tuple[Pointer, Layout]:
        """The first byte and the layout of the elements in C order, without records' padding.

        With `item`, of just those bytes of each element.
        """
        if item is None and self.dtype.names is None:
            return self.pointer, strided_bytes(self.shape, self.strides, self.dtype.itemsize)
        offset, record = (item or from_numpy(self.dtype))._placed
        return self.pointer + offset, strided(self.shape, self.strides, record)

    def contiguous_bytes(self) -> int | None:
        """The array's size if it is one block of memory, in C or Fortran order, or else None."""
        layout = self.bytes_layout()
        if not isinstance(layout, Run):
            layout = self.transposed_layout()
        return layout.size if isinstance(layout, Run) else None

    def bytes_layout(self) -> Layout:
        return strided_bytes(self.shape, self.strides, self.dtype.itemsize)

    def transposed_layout(self) -> Layout:
        return strided_bytes(self.shape[::-1], self.strides[::-1], self.dtype.itemsize)


def as_array(source: Any, name: str) -> Array:
    """A view of `source`, which errors call `name`. It copies nothing."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(source, cupy.ndarray):
        memory = source.data
        pointer = Pointer(source, memory.ptr, cuda.device(memory.device_id), False, "cupy")
        return Array(pointer, source.shape, source.strides, source.dtype)

    array = _from_numpy(source) if isinstance(source, np.ndarray) else _from_protocol(source, name)
    if array.dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {array.dtype}, which holds Python objects, not bytes; use pickle"
        )
    return array


def _from_protocol(source: Any, name: str) -> Array:
    library = str(type(source).__module__).partition(".")[0]
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.Tensor):
        if source.is_neg():  # PyTorch exports such a view with the sign lost
            raise BufferError(f"{name} is a lazily negated tensor; call resolve_neg() first")
        return _from_torch(source)
    if library in ("jax", "jaxlib") and hasattr(source, "__dlpack__"):
        return _from_dlpack(source, "dlpack", readonly=True)  # its capsules do not say so

    if array := opencl.as_array(source, name):
        return array

    try:
        view = memoryview(source)
    except (TypeError, BufferError):
        pass
    else:
        # The view holds an export, so the owner cannot be resized or closed under us.
        try:
            return _from_numpy(np.asarray(view))
        except ValueError:  # a format that NumPy lacks, such as that of ctypes' pointers
            return _from_numpy(np.frombuffer(view, f"V{view.itemsize}").reshape(view.shape or ()))

    # Only version 3 of this interface names a stream. Where it does not, DLPack orders better.
    interface = getattr(source, "__cuda_array_interface__", None)
    if interface and (interface.get("version", 0) >= 3 or not hasattr(source, "__dlpack__")):
        return _from_cuda_interface(source, interface)
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(source, "dlpack")
    if hasattr(source, "__array_interface__"):
        return _from_numpy(np.asarray(source))
    raise TypeError(
        f"{name} must be an array or a buffer, got {type(source).__name__}: it has no buffer "
        "protocol, __array_interface__, __dlpack__ or __cuda_array_interface__"
    )


def _from_numpy(array: np.ndarray[Any, Any]) -> Array:
    address = engine.address_of(array) if engine else array.ctypes.data  # which takes far longer
    pointer = Pointer(held(array), address, None, not array.flags.writeable)
    return Array(pointer, array.shape, array.strides, array.dtype)


def _from_torch(tensor: Any) -> Array:
    array = _from_dlpack(tensor, "torch")
    pointer = array.pointer
    pointer.owner = Storage(tensor, pointer.owner) if pointer.device else storage_as_numpy(tensor)
    return array


def _from_dlpack(source: Any, lender: Lender, readonly: bool = False) -> Array:
    # Each move orders its own stream. Only PyTorch is known to honour -1, which asks for no order.
    export = dlpack.export(source, stream=-1 if lender == "torch" else 1)
    owner = export if export.on_cuda else (export, held(source))
    pointer = Pointer(owner, export.address, None, readonly or export.readonly)
    if export.on_cuda:
        pointer.device, pointer.lender = cuda.device(source.__dlpack_device__()[1]), lender
    return _with_strides(pointer, export.shape, export.strides, export.dtype)


def _from_cuda_interface(source: Any, interface: dict[str, Any]) -> Array:
    if interface.get("mask") is not None:
        raise BufferError("masked device arrays are not supported")
    address, readonly = interface["data"]
    # NumPy knows how `typestr` and `descr` combine, but would read unnamed padding as fields.
    descr = interface.get("descr") or []
    records = any(field[0] for field in descr)
    dtype = np.lib.format.descr_to_dtype(descr) if records else np.dtype(interface["typestr"])
    pointer = Pointer(source, address, cuda.device_at(address), readonly, "cuda_array_interface")
    return _with_strides(pointer, tuple(interface["shape"]), interface.get("strides"), dtype)


def contiguous(pointer: Pointer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """In C order."""
    step, strides = dtype.itemsize, tuple[int, ...]()
    for length in reversed(shape):
        step, strides = step * length, (step, *strides)
    return Array(pointer, shape, strides, dtype)


def _with_strides(
    pointer: Pointer, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: np.dtype[Any]
) -> Array:
    shape = tuple(map(int, shape))
    if strides is None:
        return contiguous(pointer, shape, dtype)
    return Array(pointer, shape, tuple(map(int, strides)), dtype)
