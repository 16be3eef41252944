"""Arrays of other libraries, through whichever protocol they speak."""

import sys
from typing import Any

import numpy as np

from datatypes.numpy_types import interface_dtype

from ..memcpy import gpus, opencl
from ..memory.array import Array, contiguous
from ..memory.owners import Tensor
from ..memory.pointer import Pointer, host_bytes, pointer_to
from . import dlpack


def from_protocol(source: Any, name: str) -> Array:
    """A view of `source`, which errors call `name`. It copies nothing."""
    if isinstance(source, Array):
        return source
    library = str(type(source).__module__).partition(".")[0]
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.Tensor):
        return _from_torch(source, name)
    refuse_tracer(source, name)
    if library in ("jax", "jaxlib") and hasattr(source, "__dlpack__"):
        return _from_export(dlpack.export(source), "dlpack", readonly=True)  # unlike its capsules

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
    # And only DLPack tells ROCm's memory from CUDA's.
    interface = getattr(source, "__cuda_array_interface__", None)
    names_stream = interface and interface.get("version", 0) >= 3
    if hasattr(source, "__dlpack__") and (not names_stream or dlpack.api_of(source) == "rocm"):
        return _from_export(dlpack.export(source), "dlpack")
    if interface:
        return _from_cuda_interface(source, interface)
    if hasattr(source, "__array_interface__"):
        return _from_numpy(np.asarray(source))
    raise TypeError(
        f"{name} must be an array or a buffer, got {type(source).__name__}: it has no buffer "
        "protocol, __array_interface__, __dlpack__ or __cuda_array_interface__"
    )


def unlabelled(source: Any) -> Any:
    """The data of an xarray `DataArray` or of a pandas column, or else `source` itself.

    A copy is read-only, since what is written to it would be lost.
    """
    xarray, pandas = sys.modules.get("xarray"), sys.modules.get("pandas")
    if xarray and isinstance(source, xarray.DataArray):
        data, again = source.data, source.data
    elif pandas and isinstance(source, pandas.Series | pandas.Index):
        if source.dtype.kind in "biu" and source.hasnans:  # which NumPy would get as floats
            raise TypeError(f"a column of {source.dtype} would lose its missing values; fill them")
        data, again = source.to_numpy(), source.to_numpy()
    else:
        return source
    if isinstance(data, np.ndarray) and data.size and not np.may_share_memory(data, again):
        data.flags.writeable = False
    return data


def framework_of(source: Any) -> str | None:
    """The name of JAX's or PyTorch's module, for an array or a tracer of theirs."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if torch and isinstance(source, torch.Tensor):
        return "torch"
    return "jax" if jax and isinstance(source, jax.Array) else None


def refuse_tracer(source: Any, name: str) -> None:
    if (jax := sys.modules.get("jax")) and isinstance(source, jax.core.Tracer):
        raise TypeError(
            f"{name} is a traced JAX array, which has no memory yet; make a plan outside "
            "jax.jit, vmap and grad, and call its apply inside"
        )


def as_host_view(source: Any) -> np.ndarray[Any, Any]:
    """A NumPy array with the address, shape, strides and dtype of an array in host memory."""
    array = from_protocol(source, "the message")
    low, high, _, _ = array.bytes_layout().reach
    memory = host_bytes(array.pointer + low, high - low)
    return np.ndarray(array.shape, array.dtype, memory, -low, array.strides if high else None)


def _from_numpy(array: np.ndarray[Any, Any]) -> Array:
    return Array(pointer_to(array), array.shape, array.strides, array.dtype)


def _from_torch(tensor: Any, name: str) -> Array:
    """Not by `__dlpack__`, which refuses a tensor on any device but the current one."""
    torch = sys.modules["torch"]
    if tensor.is_neg() or tensor.is_conj():
        raise BufferError(
            f"{name} is a lazily negated or conjugated tensor; call resolve_neg() or "
            "resolve_conj() first"
        )
    if tensor.requires_grad:
        raise BufferError(
            f"{name} requires a gradient, which would be lost; pass tensor.detach(), or call a "
            "plan's apply, which has gradients"
        )
    if tensor.layout is not torch.strided or tensor.is_meta:
        raise BufferError(f"{name} must be a dense tensor in memory")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise BufferError(f"{name} has no memory, since its storage has been resized")
    array = _from_export(dlpack.read(tensor, torch.utils.dlpack.to_dlpack(tensor)), "torch")
    array.pointer.owners = [Tensor(tensor, tensor.data_ptr())]
    return array


def _from_export(export: dlpack.Export, producer: str, readonly: bool = False) -> Array:
    pointer = Pointer(export, export.address, None, readonly or export.readonly)
    if export.api:
        pointer.device, pointer.producer = gpus.holder(export.api, export.device), producer
    else:
        pointer.hold(export.source)
    return _with_strides(pointer, export.shape, export.strides, export.dtype)


def _from_cuda_interface(source: Any, interface: dict[str, Any]) -> Array:
    if interface.get("mask") is not None:
        raise BufferError("masked device arrays are not supported")
    address, readonly = interface["data"]
    dtype = interface_dtype(interface)
    pointer = Pointer(source, address, gpus.device_at(address), readonly, "cuda_array_interface")
    return _with_strides(pointer, tuple(interface["shape"]), interface.get("strides"), dtype)


def _with_strides(
    pointer: Pointer, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: np.dtype[Any]
) -> Array:
    shape = tuple(map(int, shape))
    if strides is None:
        return contiguous(pointer, shape, dtype)
    return Array(pointer, shape, tuple(map(int, strides)), dtype)
