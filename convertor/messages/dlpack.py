"""Reads a DLPack capsule. NumPy's importer takes neither device memory nor bfloat16."""

import ctypes as c
from typing import Any, NamedTuple

import numpy as np

from datatypes.numpy_types import bfloat16

HOST_DEVICES = {1, 3, 11}  # the CPU, and memory that CUDA or ROCm has pinned
DEVICE_APIS = {2: "cuda", 13: "cuda", 10: "rocm"}  # 13 is managed memory
DEFAULT_STREAMS = {"cuda": 1, "rocm": 0}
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
    api: str | None  # of its device
    device: int
    readonly: bool
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes, or None for C order
    dtype: np.dtype[Any]

    def order(self, stream: int) -> None:
        """Make a stream wait for the producer's work."""
        _capsule(self.source, stream=stream or DEFAULT_STREAMS[str(self.api)])


_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def api_of(source: Any) -> str | None:
    """That of the device that an array is on, or None for the host."""
    return _api(int(source.__dlpack_device__()[0]))


def export(source: Any) -> Export:
    """A GPU's default stream then waits for the producer's work. Each move orders its own."""
    api = api_of(source)
    options = {"stream": DEFAULT_STREAMS[api]} if api else {}
    return read(source, _capsule(source, **options))


def read(source: Any, capsule: object) -> Export:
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

    if flags & COPIED:
        raise BufferError(f"{type(source).__name__} exports a copy of its memory, not the memory")

    dtype = _dtype(tensor)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    return Export(
        source,
        capsule,
        address=(tensor.data or 0) + tensor.byte_offset,
        api=_api(tensor.device_type),
        device=tensor.device_id,
        readonly=bool(flags & READ_ONLY),
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=None if strides is None else tuple(step * dtype.itemsize for step in strides),
        dtype=dtype,
    )


def _api(device_type: int) -> str | None:
    if device_type not in HOST_DEVICES and device_type not in DEVICE_APIS:
        raise BufferError(f"DLPack device type {device_type} is not host, CUDA or ROCm memory")
    return DEVICE_APIS.get(device_type)


def _capsule(source: Any, **options: int) -> object:
    """Writes to a copy would be lost, and reads of it stale."""
    try:
        return source.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:  # a producer from before DLPack 1.0, which never copies
        return source.__dlpack__(**options)


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    itemsize, spare_bits = divmod(tensor.bits * tensor.lanes, 8)
    if spare_bits:
        raise BufferError(f"elements of {tensor.bits * tensor.lanes} bits are not whole bytes")
    if (tensor.code, tensor.bits, tensor.lanes) == BFLOAT16:
        return bfloat16()
    kind = KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    try:
        return np.dtype(f"{kind}{itemsize}")
    except TypeError:  # complex32, say
        return np.dtype(f"V{itemsize}")
