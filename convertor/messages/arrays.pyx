"""Any array as a pointer and a `View`, which is compiled once for each shape, strides and dtype."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING

import sys

from datatypes import from_numpy
from datatypes.datatype import sole

from ..memcpy import gpus
from ..memory.array import Array
from .orders import in_memory_order
from .protocols import from_protocol, unlabelled
from .recipes import strided

cnp.import_array()

cdef enum:
    SETS = 128
    WAYS = 8


@cython.final
@cython.no_gc
cdef class View:
    """The elements of an array in the order "C", "F" or "K", wherever it lies.

    The `program` begins `offset` bytes from element 0. If the array is C- or Fortran-contiguous,
    `block` is its size, and otherwise -1; it is `in_order` if the elements travel as they lie
    there. It is `permuted` if its axes lie in another order than C's.
    """

    cdef compile(self, const Axes *axes, dtype, order):
        shape, strides = as_tuple(axes.shape, axes.rank), as_tuple(axes.strides, axes.rank)
        self.dtype, self.datatype = dtype, from_numpy(dtype)
        self.element, self.item_size = sole(self.datatype._elements), self.datatype.size
        self.permuted = is_permuted(axes)
        self.block = block_size(axes, dtype.itemsize, not self.permuted)
        self.in_order = block_size(axes, dtype.itemsize, order != "F") >= 0
        if order == "F":
            shape, strides = shape[::-1], strides[::-1]
        elif order == "K":
            (shape, strides), self.in_order = in_memory_order(shape, strides), self.block >= 0
        self.recipe = strided, shape, strides, dtype
        self.offset, layout = strided(shape, strides, dtype, None)
        self.program = Program(layout)


cdef int64_t block_size(const Axes *axes, int64_t item_size, bint is_c) noexcept:
    """The size of an array that is contiguous in C's or else Fortran's order; or -1."""
    cdef uint64_t size = item_size
    cdef bint contiguous = True
    cdef int i, axis
    for i in range(axes.rank):
        axis = axes.rank - 1 - i if is_c else i
        contiguous &= axes.shape[axis] == 1 or <uint64_t>axes.strides[axis] == size
        size *= axes.shape[axis]
    return <int64_t>size if contiguous or size == 0 else -1


cdef bint is_permuted(const Axes *axes) noexcept:
    """Whether an array's axes lie in memory in another order than C's."""
    cdef Py_ssize_t step, before = 0
    cdef bint permuted = False
    cdef int axis
    for axis in range(axes.rank):
        step = max(axes.strides[axis], -axes.strides[axis])
        if axes.shape[axis] == 0:
            return False
        if axes.shape[axis] > 1 and step:
            permuted, before = permuted or 0 < before < step, step
    return permuted


cdef uint64_t GOLDEN = 0x9e3779b97f4a7c15  # Knuth's multiplier for hashing
# The cache. A view's hash picks one of the sets, in which the last one used stands first.
cdef list views = [None] * (SETS * WAYS)


cdef View view_of(source, order, name, Pointer first):
    """The view of any array. A new pointer, `first`, becomes that of its element 0."""
    cdef Axes axes
    return cached(&axes, read_array(source, name, first, &axes), order)


cdef View cached(const Axes *axes, array_dtype, order):
    cdef cnp.dtype dtype = array_dtype
    cdef int rank = axes.rank
    cdef const Py_ssize_t *shape = &axes.shape[0]
    cdef const Py_ssize_t *strides = &axes.strides[0]
    # Hashing a dtype is slow, and a number's type and byte order say all.
    cdef bint is_number = cnp.PyDataType_ISNUMBER(dtype) and not cnp.PyDataType_HASFIELDS(dtype)
    cdef uint64_t code = dtype.type_num << 8 | dtype.byteorder if is_number else hash(dtype)
    cdef uint64_t key = ((code << 1 | is_number) << 8 | ord(<str>order)) << 8 | rank, mixed = key
    cdef int i = 0, axis, size
    for axis in range(rank):
        mixed = mixed * GOLDEN + <uint64_t>shape[axis] * 0x10001 + <uint64_t>strides[axis]
    cdef int first = (mixed * GOLDEN >> 48) % SETS * WAYS

    cdef View view
    for i in range(first, first + WAYS):
        view = <View>views[i]
        if view is not None and view.key == key and has_axes(view, axes):
            if is_number or view.dtype is dtype or view.dtype == dtype:
                break
    else:
        view = View.__new__(View)
        view.compile(axes, dtype, order)
        view.key, size = key, rank * sizeof(Py_ssize_t)
        view.axes = (<char *>shape)[:size] + (<char *>strides)[:size]
    if views[first] is not view:
        for i in range(i, first, -1):
            views[i] = views[i - 1]
        views[first] = view
    return view


cdef inline bint has_axes(View view, const Axes *axes) noexcept:
    cdef Py_ssize_t *own = <Py_ssize_t *>PyBytes_AS_STRING(view.axes)
    cdef int axis
    for axis in range(axes.rank):
        if own[axis] != axes.shape[axis] or own[axes.rank + axis] != axes.strides[axis]:
            return False
    return True


cdef tuple as_tuple(const Py_ssize_t *numbers, int count):
    return tuple([numbers[i] for i in range(count)])


cdef dict modules = sys.modules

include "tensors.pxi"


cdef bint is_cupys(source) except -1:
    cupy = modules.get("cupy")
    return cupy is not None and isinstance(source, cupy.ndarray)


cdef read_array(source, name, Pointer first, Axes *axes):
    """The dtype of any array. It fills in `axes`, and aims a new pointer at element 0."""
    cdef cnp.ndarray array
    cdef int axis
    if cnp.PyArray_Check(source):
        array = <cnp.ndarray>source
        refuse_objects(array.descr, name)
        refuse_mask(array, name)
        first.aim_at(array)
        axes.rank = array.ndim
        for axis in range(axes.rank):
            axes.shape[axis], axes.strides[axis] = array.shape[axis], array.strides[axis]
        return array.descr

    cdef cnp.dtype dtype
    if type(source) is tensor_class and (dtype := read_tensor(source, first, axes)) is not None:
        return dtype
    if is_cupys(source):
        memory = source.data
        first.owner, first.address, first.producer = source, memory.ptr, "cupy"
        first.device = gpus.device(memory.device_id)
    elif type(source) is not Array and (data := unlabelled(source)) is not source:
        return read_array(data, name, first, axes)
    else:
        given, source = source, from_protocol(source, name)
        remember_tensor(given, source)
        first.assign(source.pointer)
    cdef tuple shape = source.shape, strides = source.strides
    dtype = source.dtype
    refuse_objects(dtype, name)
    if len(shape) > MOST_AXES:
        raise ValueError(f"an array may have {MOST_AXES} axes, got {len(shape)}")
    axes.rank = len(shape)
    for axis in range(axes.rank):
        axes.shape[axis], axes.strides[axis] = shape[axis], strides[axis]
    return dtype


cdef bint has_mask(source) except -1:
    if cnp.PyArray_CheckExact(source) or not cnp.PyArray_Check(source):
        return False
    masked = modules.get("numpy.ma")
    return masked is not None and isinstance(source, masked.MaskedArray)


cpdef refuse_mask(source, name):
    """Refuse a masked array whatever its mask holds, so that all ranks do so alike."""
    if has_mask(source):
        raise TypeError(f"{name} would lose its mask; pass its data and its mask")


cdef inline refuse_objects(cnp.dtype dtype, name):
    if not cnp.PyDataType_ISNUMBER(dtype) and dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {dtype}, which holds Python objects, not bytes; use pickle"
        )


def as_array(source, name):
    """A view of `source`, which errors call `name`. It copies nothing."""
    cdef Axes axes
    cdef Pointer first = Pointer.__new__(Pointer)
    dtype = read_array(source, name, first, &axes)
    return Array(first, as_tuple(axes.shape, axes.rank), as_tuple(axes.strides, axes.rank), dtype)


def cached_views():
    """How many views are kept."""
    return len(views) - views.count(None)
