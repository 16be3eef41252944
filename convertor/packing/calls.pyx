"""Whole messages in one call."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from ..memory.pointer cimport Pointer, lent_bytes
from ..messages.arrays cimport Axes, as_tuple
from ..messages.parsing cimport as_region
from ..messages.region cimport Region
from .packer cimport Packer, check_packed, new_packer, read_packed

from .agreeing import check_shapes

cnp.import_array()


def pack(message, out=None, stream=None):
    """The bytes of `message` as a flat uint8 array: a new one where it lives, or a view of `out`.

    `out` is any C-contiguous buffer that is large enough, in any memory. A result in host memory
    is complete on return. One in device memory is ordered on `stream`, by default CuPy's current.
    """
    cdef Packer packer = new_packer(as_region(message), False, None)
    cdef Pointer first = packer.region._first
    cdef cnp.npy_intp size = packer.nbytes
    cdef int64_t room
    if out is None and first.device is None:
        out = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    elif out is None:
        out = first.device.empty(size, first, stream)
    cdef Pointer target = Pointer.__new__(Pointer)
    cdef Axes axes
    read_packed(out, "out", True, target, &axes, &room)
    if room < size:
        raise ValueError(
            f"out has {room} bytes, too few for the message's {size}; a Convertor packs a part"
        )
    packer.run(packer.move(target, 0, size, True, stream))

    if room == size and is_flat_bytes(out, target):
        return out
    return lent_bytes(target, size) if target.device is None else target.device.bytes(target, size)


cdef bint is_flat_bytes(array, Pointer first) except -1:
    if cnp.PyArray_Check(array):
        return cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_TYPE(array) == cnp.NPY_UINT8
    if first.producer not in ("cupy", "opencl"):
        return False
    return getattr(array, "ndim", 0) == 1 and array.dtype.char == "B"


def unpack(packed, message, op=None, stream=None):
    """Write the C-contiguous buffer `packed`, of exactly the message's size, into `message`.

    It holds bytes, or the message's elements; and it is flat, or has the message's shape.
    Gaps are never written. A message in host memory is complete on return. One in device memory
    is ordered on `stream`, by default CuPy's current. With `op`, such as "sum" or `MPI.MAX`, each
    element is combined with the one in place, as often as the message names that place.
    """
    cdef Region region = as_region(message)
    cdef Packer packer = new_packer(region, True, op)
    cdef Pointer source = Pointer.__new__(Pointer)
    cdef Axes axes
    cdef int64_t size
    dtype = read_packed(packed, "packed", False, source, &axes, &size)
    check_packed(dtype, size, region, "packed")
    if size != packer.nbytes:
        raise ValueError(
            f"packed has {size} bytes but the message has {packer.nbytes}; "
            "slice it, or unpack a part with a Convertor"
        )
    if axes.rank > 1 and size and not isinstance(message, (Region, list, tuple)):
        if not has_shape(&axes, shape := region._recipe[1]):
            check_shapes(shape, as_tuple(axes.shape, axes.rank), size, "message and packed")
    packer.run(packer.move(source, 0, size, False, stream))


cdef bint has_shape(const Axes *axes, tuple shape) except -1:
    cdef int axis
    if len(shape) != axes.rank:
        return False
    for axis in range(axes.rank):
        if <Py_ssize_t>shape[axis] != axes.shape[axis]:
            return False
    return True
