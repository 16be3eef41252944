"""Where some arrays lie, in a form that is quick to make and to compare."""

cimport cython
cimport numpy as cnp
from cpython.bytearray cimport (
    PyByteArray_AS_STRING, PyByteArray_FromStringAndSize, PyByteArray_Resize
)
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from convertor.messages.arrays cimport Axes, as_tuple, read_array
from convertor.messages.rows cimport new_rows

from .spans cimport Span

from functools import lru_cache

import numpy as np

from convertor.memory.array import Array
from convertor.messages.protocols import framework_of, unlabelled
from convertor.messages.recipes import strided
from datatypes.clusters import any_meet

cnp.import_array()


cpdef tuple flattened(tuple arrays):
    """The arrays, which may have come in lists. None stands for no array."""
    cdef list found = []
    for each in arrays:
        if isinstance(each, (list, tuple)):
            found += flattened(tuple(each))
        elif each is not None:
            found.append(each)
    return tuple(found)


cpdef as_given(array):
    """An array without its labels. One with no rows may have any dtype, even that of objects."""
    if not cnp.PyArray_Check(array):
        array = unlabelled(array)
    if cnp.PyArray_Check(array) and cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT and not array.size:
        return np.empty_like(array, float) if array.shape[0] == 0 else array
    return array


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Name:
    """What errors call an array. It is spelled out only then."""

    cdef object name_of
    cdef Py_ssize_t number

    def __str__(self):
        return f"array {self.number}" if self.name_of is None else self.name_of(self.number)


@cython.final
cdef class Reading:
    """Some arrays of any library. It keeps their memory. `name_of` names one by its number.

    A plan that is made `from_shapes` takes JAX's arrays and tensors that need gradients too, though
    only `apply` can serve it then.
    """

    def __init__(self, tuple given, name_of=None, bint from_shapes=False):
        cdef Name name = Name.__new__(Name)
        cdef Spans spans = Spans(len(given)) if len(given) > 1 else None
        cdef Pointer first
        cdef cnp.dtype dtype
        cdef Axes axes
        name.name_of = name_of
        self.pointers, self.dtypes, self.devices = [], [], []
        self.shapes = PyByteArray_FromStringAndSize(NULL, 0)
        self.strides = PyByteArray_FromStringAndSize(NULL, 0)
        self.is_plain = True
        for array in given:
            name.number = self.count
            first = Pointer.__new__(Pointer)
            is_foreign = from_shapes and not cnp.PyArray_Check(array)
            framework = framework_of(array) if is_foreign else None
            if framework == "jax" or (framework == "torch" and array.requires_grad):
                self.frameworks = self.frameworks or {}
                self.frameworks[self.count] = framework
                array = array if framework == "jax" else array.detach()
            dtype = read_array(array, name, first, &axes)
            first.readonly &= framework is None
            self.pointers.append(first)
            self.dtypes.append(dtype)
            self.devices.append(first.device)
            append(self.shapes, axes.rank, axes.shape, axes.rank)
            append(self.strides, dtype.itemsize, axes.strides, axes.rank)
            self.is_plain &= first.device is None
            if not is_nested(&axes, dtype.itemsize):
                self.tangled = self.tangled or []
                self.tangled.append(self.count)
            if spans is not None:
                spans.spans[self.count] = span_of(&axes, dtype.itemsize, first.address, self.count)
            self.count += 1
        self.overlaps = () if spans is None else self.find_overlaps(spans)
        self.is_plain &= not (self.overlaps or self.tangled)

    cpdef list arrays(self):
        """Each as an `Array`."""
        cdef const Py_ssize_t *shape = <Py_ssize_t *>PyByteArray_AS_STRING(self.shapes)
        cdef const Py_ssize_t *strides = <Py_ssize_t *>PyByteArray_AS_STRING(self.strides)
        cdef list found = []
        cdef int rank
        if self.described is None:
            for first, dtype in zip(self.pointers, self.dtypes):
                rank = shape[0]
                fields = first, as_tuple(shape + 1, rank), as_tuple(strides + 1, rank), dtype
                found.append(new_tuple(Array, fields))
                shape += 1 + rank
                strides += 1 + rank
            self.described = found
        return self.described

    cdef list rows(self):
        """Each as `Rows`, or None if it has no axis."""
        cdef const Py_ssize_t *shape = <Py_ssize_t *>PyByteArray_AS_STRING(self.shapes)
        cdef const Py_ssize_t *strides = <Py_ssize_t *>PyByteArray_AS_STRING(self.strides)
        cdef list found = []
        cdef Py_ssize_t i
        cdef Axes axes
        for i in range(self.count):
            axes.rank = shape[0]
            memcpy(axes.shape, shape + 1, axes.rank * sizeof(Py_ssize_t))
            memcpy(axes.strides, strides + 1, axes.rank * sizeof(Py_ssize_t))
            found.append(new_rows(self.pointers[i], &axes, self.dtypes[i]) if axes.rank else None)
            shape += 1 + axes.rank
            strides += 1 + axes.rank
        return found

    cpdef Reading unowned(self):
        """The same, without keeping the memory. So nothing may be moved through its pointers."""
        cdef Reading other = Reading.__new__(Reading)
        other.is_unowned = True
        other.frameworks = self.frameworks
        other.count = self.count
        other.pointers = [Pointer(None, first.address, first.device) for first in self.pointers]
        other.dtypes = self.dtypes
        other.devices = self.devices
        other.shapes = self.shapes
        other.strides = self.strides
        other.overlaps = self.overlaps
        return other

    cdef bint is_like(self, Reading other) except -1:
        """Whether the arrays have the same shapes, dtypes and devices."""
        same = self.shapes == other.shapes and self.dtypes == other.dtypes
        return same and self.devices == other.devices

    cdef tuple find_overlaps(self, Spans spans):
        """Only arrays whose spans form a chain can meet, and only their distances matter."""
        cdef Py_ssize_t i, first = 0
        cdef list found = []
        spans.sort()
        for i in range(1, self.count + 1):
            if i < self.count and spans.spans[i].low < spans.spans[i - 1].reach:
                continue
            if i - first > 1:
                numbers = sorted([span.number for span in spans.spans[first:i]])
                origin = self.address(numbers[0])
                arrays = [self.arrays()[number] for number in numbers]
                chain = [(a.pointer.device, a.pointer.address - origin, *a[1:]) for a in arrays]
                if arrays_meet(tuple(chain)):
                    found += [(n, numbers[0], each[1]) for n, each in zip(numbers, chain)]
            first = i
        return tuple(sorted(found))


cdef object new_tuple = tuple.__new__  # which spares a named tuple its constructor in Python


@lru_cache(maxsize=64)
def arrays_meet(chain):
    """False only if no two share a byte. Each is its device, offset, shape, strides and dtype."""
    by_device = {}
    for device, offset, shape, strides, dtype in chain:
        if (placed := strided(shape, strides, dtype, None)).layout.size:
            by_device.setdefault(device, []).append(placed.shifted(offset))
    return any(map(any_meet, by_device.values()))


cdef append(bytearray numbers, Py_ssize_t first, const Py_ssize_t *others, int count):
    cdef Py_ssize_t used = len(numbers)
    PyByteArray_Resize(numbers, used + (1 + count) * sizeof(Py_ssize_t))
    cdef Py_ssize_t *end = <Py_ssize_t *>(PyByteArray_AS_STRING(numbers) + used)
    end[0] = first
    memcpy(end + 1, others, count * sizeof(Py_ssize_t))


cdef Span span_of(const Axes *axes, int64_t itemsize, int64_t address, Py_ssize_t number) noexcept:
    cdef Span span = Span(address, address + itemsize, 0, number)
    cdef int64_t distance
    cdef int axis
    for axis in range(axes.rank):
        if axes.shape[axis] == 0:
            return Span(0, 0, 0, number)
        distance = (axes.shape[axis] - 1) * axes.strides[axis]
        span.low += min(0, distance)
        span.high += max(0, distance)
    return span


cdef bint is_nested(const Axes *axes, int64_t itemsize) noexcept:
    """Whether each stride steps over all the shorter ones, so that it has no byte twice."""
    cdef int64_t inside
    cdef int axis, other
    for axis in range(axes.rank):
        if axes.shape[axis] == 0:
            return True
    for axis in range(axes.rank):
        inside = itemsize
        for other in range(axes.rank):
            if other != axis and llabs(axes.strides[other]) <= llabs(axes.strides[axis]):
                inside += (axes.shape[other] - 1) * llabs(axes.strides[other])
        if axes.shape[axis] > 1 and llabs(axes.strides[axis]) < inside:
            return False
    return True
