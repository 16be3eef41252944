"""Any array as a pointer and a `View`, which is compiled once for each shape, strides and dtype."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize

from ..memory.pointer cimport new_pointer, pointer_to

import sys
from collections import deque

from datatypes import from_numpy
from datatypes.datatype import sole

from ..memcpy import cuda
from ..memory.array import Array
from .orders import in_memory_order, is_permuted
from .protocols import from_protocol
from .recipes import strided

cnp.import_array()

cdef enum:
    MOST_VIEWS = 1024
    MOST_AXES = 64  # NumPy's limit


@cython.final
@cython.no_gc
cdef class View:
    """The elements of an array in the order "C", "F" or "K", wherever it lies.

    The `program` begins `offset` bytes from element 0. If the array is C- or Fortran-contiguous,
    `block` is its size, and otherwise -1; it is `in_order` if the elements travel as they lie there.
    It is `permuted` if its axes lie in another order than C's.
    """

    def __init__(self, tuple shape, tuple strides, dtype, order):
        self.dtype, self.element = dtype, sole(from_numpy(dtype)._elements)
        self.permuted = is_permuted(shape, strides)
        self.block = max(
            block_size(shape, strides, dtype), block_size(shape[::-1], strides[::-1], dtype)
        )
        if order == "F":
            shape, strides = shape[::-1], strides[::-1]
        elif order == "K":
            shape, strides = in_memory_order(shape, strides)
        self.in_order = block_size(shape, strides, dtype) >= 0
        self.recipe = strided, shape, strides, dtype
        self.offset, layout = strided(shape, strides, dtype, None)
        self.program = Program(layout)


cdef int64_t block_size(tuple shape, tuple strides, dtype) except? -2:
    """The size of a C-contiguous array, or -1 for any other."""
    size = dtype.itemsize
    if size == 0 or 0 in shape:
        return 0
    for axis in reversed(range(len(shape))):
        if shape[axis] > 1 and strides[axis] != size:
            return -1
        size *= shape[axis]
    return size


cdef dict views = {}
cdef object oldest = deque()  # their keys


cdef View view_of(source, order, name, Piece piece):
    """The view of any array, whose element 0 becomes the first byte of `piece`."""
    if not cnp.PyArray_Check(source):
        piece._first, shape, strides, dtype = read_array(source, name)
        return view_with(shape, strides, dtype, order)
    cdef cnp.ndarray array = <cnp.ndarray>source
    refuse_objects(array.descr, name)
    piece._first = pointer_to(array)
    return cached(array.ndim, array.shape, array.strides, array.descr, order)


cdef View view_with(tuple shape, tuple strides, dtype, order):
    cdef cnp.npy_intp[MOST_AXES] lengths, steps
    if len(shape) > MOST_AXES:
        raise ValueError(f"an array may have {MOST_AXES} axes, got {len(shape)}")
    for axis in range(len(shape)):
        lengths[axis], steps[axis] = shape[axis], strides[axis]
    return cached(len(shape), lengths, steps, dtype, order)


cdef View cached(int rank, cnp.npy_intp *shape, cnp.npy_intp *strides, cnp.dtype dtype, order):
    cdef cnp.npy_intp[2 * MOST_AXES + 2] numbers
    cdef int axis
    for axis in range(rank):
        numbers[2 * axis + 2], numbers[2 * axis + 3] = shape[axis], strides[axis]
    # Hashing a dtype is slow, and a number's type and byte order say all.
    cdef bint is_number = cnp.PyDataType_ISNUMBER(dtype) and not cnp.PyDataType_HASFIELDS(dtype)
    numbers[0], numbers[1] = ord(<str>order), dtype.type_num << 8 | dtype.byteorder
    key = PyBytes_FromStringAndSize(<char *>numbers, (2 * rank + 2) * sizeof(cnp.npy_intp))
    if not is_number:
        key = key, dtype
    view = views.get(key)
    if view is None:
        view = views[key] = View(as_tuple(shape, rank), as_tuple(strides, rank), dtype, order)
        oldest.append(key)
        if len(oldest) > MOST_VIEWS:
            views.pop(oldest.popleft(), None)
    return <View>view


cdef tuple as_tuple(cnp.npy_intp *numbers, int count):
    return tuple([numbers[i] for i in range(count)])


cdef object modules = sys.modules


cdef tuple read_array(source, name):
    """The fields of an `Array`."""
    cupy = (<dict>modules).get("cupy")
    if cnp.PyArray_Check(source):
        pointer = pointer_to(source)
    elif cupy is not None and isinstance(source, cupy.ndarray):
        memory = source.data
        pointer = new_pointer(source, memory.ptr, cuda.device(memory.device_id), False, "cupy")
    else:
        source = from_protocol(source, name)
        pointer = source.pointer
    dtype = source.dtype
    refuse_objects(dtype, name)
    return pointer, source.shape, source.strides, dtype


cdef inline refuse_objects(cnp.dtype dtype, name):
    if not cnp.PyDataType_ISNUMBER(dtype) and dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {dtype}, which holds Python objects, not bytes; use pickle"
        )


def as_array(source, name):
    """A view of `source`, which errors call `name`. It copies nothing."""
    return Array(*read_array(source, name))


def cached_views():
    """How many views are kept."""
    return len(views)
