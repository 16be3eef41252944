"""Reads a DLPack capsule. NumPy's importer takes neither device memory nor bfloat16."""

import ctypes as c
from typing import Any, NamedTuple

import numpy as np

from datatypes.numpy_types import bfloat16

HOST_DEVICES = {1, 3}  # the CPU, and pinned memory
CUDA_DEVICES = {2, 13}  # device and managed memory
READ_ONLY, COPIED = 1, 2
BFLOAT16 = 4, 16, 1  # its code, bits and lanes
KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Versioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("context", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("tensor", Tensor),
    )


class Export(NamedTuple):
    """An array and what its capsule says. The capsule is never consumed, so it owns the memory."""

    source: Any
    capsule: object
    address: int
    on_cuda: bool
    readonly: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes, or None for C order
    dtype: np.dtype[Any]


_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def export(source: Any, stream: int) -> Export:
    device_type = int(source.__dlpack_device__()[0])
    if device_type not in HOST_DEVICES | CUDA_DEVICES:
        raise BufferError(f"DLPack device type {device_type} is neither host nor CUDA memory")
    options = {"stream": stream} if device_type in CUDA_DEVICES else {}
    try:
        capsule = source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = source.__dlpack__(**options)

    name = _name(capsule)
    if name == b"dltensor_versioned":
        versioned = Versioned.from_address(_pointer(capsule, name))
        if versioned.major != 1:
            raise BufferError(f"DLPack version {versioned.major} is not supported")
        tensor, flags = versioned.tensor, versioned.flags
    elif name == b"dltensor":
        tensor, flags = Tensor.from_address(_pointer(capsule, name)), 0
    else:
        raise BufferError(f"__dlpack__ returned a capsule named {name!r}")

    dtype = _dtype(tensor)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return Export(
        source,
        capsule,
        address=(tensor.data or 0) + tensor.byte_offset,
        on_cuda=device_type in CUDA_DEVICES,
        readonly=bool(flags & (READ_ONLY | COPIED)),  # a write to a copy would be lost
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=None if strides is None else tuple(step * dtype.itemsize for step in strides),
        dtype=dtype,
    )


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    itemsize, spare_bits = divmod(tensor.bits * tensor.lanes, 8)
    if spare_bits:
        raise BufferError(f"elements of {tensor.bits * tensor.lanes} bits are not whole bytes")
    if (tensor.code, tensor.bits, tensor.lanes) == BFLOAT16 and (dtype := bfloat16()) is not None:
        return dtype
    kind = KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    try:
        return np.dtype(f"{kind}{itemsize}")
    except TypeError:  # complex32, say
        return np.dtype(f"V{itemsize}")
