"""Messages that are chosen from an array by index, or joined from several."""

cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, uint64_t

from ..moves.program cimport DeviceGather, Gather, Joined
from .arrays cimport as_tuple, cached, read_array, refuse_mask
from .parsing cimport as_region, joined

from datatypes.arguments import fitting, integer

from .indices import check_range, read_indices
from .recipes import taken

cnp.import_array()


def take(array, indices, axis=0):
    """The region of `numpy.take(array, indices, axis)`, without copying the array.

    `indices` are integers, which may be negative, or a boolean mask, in host or device memory. A
    tuple of arrays, or a mask of several axes, indexes as many axes from `axis` on, and selects
    what `array[indices]` does. They are checked and copied, so the caller may change them.
    """
    cdef Pointer origin = Pointer.__new__(Pointer)
    cdef Axes axes, inner
    cdef cnp.dtype dtype = read_array(array, "array", origin, &axes)
    cdef Py_ssize_t count = 1, at = axis if type(axis) is int else integer("axis", axis)
    if not -axes.rank <= at < axes.rank:
        shape = as_tuple(axes.shape, axes.rank)
        raise IndexError(f"axis {at} is out of range for an array of shape {shape}")
    at %= axes.rank

    cdef int64_t offset = 0, length = axes.shape[at], stride = axes.strides[at]
    chosen = indices
    refuse_mask(indices, "indices")
    if not (cnp.PyArray_Check(indices) and cnp.PyArray_ISINTEGER(indices)):
        if not are_alike(indices, axes.rank - at):
            shape, strides = as_tuple(axes.shape, axes.rank), as_tuple(axes.strides, axes.rank)
            count, (chosen, offset, length, stride) = read_indices(
                indices, shape[at:], strides[at:], origin.device
            )
        if type(chosen) is tuple:
            count, stride = len(chosen), 1
            chosen, offset, length = raveled(chosen, &axes.shape[at], &axes.strides[at])

    # The views leave out the indexed axes, so an array whose length changes needs no new ones.
    cdef tuple outer = as_tuple(axes.shape, at), steps = as_tuple(axes.strides, at)
    leave_out(&axes, 0, at + count, &inner)
    cdef View entry = cached(&inner, dtype, "C"), others = entry
    if at:
        leave_out(&axes, at, at + count, &inner)
        others = cached(&inner, dtype, "C")
    return chosen_from(origin, dtype, entry, others, outer, steps, chosen, offset, length, stride)


cdef Region chosen_from(
    Pointer origin, dtype, View entry, View others, tuple outer, tuple steps, chosen,
    int64_t offset, int64_t length, int64_t stride,
):
    """The region of a `take`, which changes and keeps the `origin`.

    The indexed axis begins `offset` bytes from that. `entry` has the axes after it, and `others`
    also those before it, whose lengths and strides are `outer` and `steps`.
    """
    cdef int64_t number = cnp.PyArray_SIZE(chosen) if cnp.PyArray_Check(chosen) else len(chosen)
    if <double>number * others.program.size >= 2.0**62:
        fitting("the size", <object>number * <object>others.program.size)

    cdef Region region = Region.__new__(Region)
    cdef Gather gather
    cdef DeviceGather picked
    if cnp.PyArray_Check(chosen):
        region._program = gather = Gather.__new__(Gather)
        offset += fill_table(gather, chosen, length, stride)
        gather.entry, gather.shape, gather.strides = entry.program, outer, steps
        gather.size, chosen = number * others.program.size, gather.table
        if gather.size:
            gather.low = gather.lowest + others.program.low
            gather.high = gather.highest + others.program.high
    elif isinstance(chosen, range):
        offset, chosen = chosen.start * stride, (number, chosen.step * stride)
    else:
        if entry.program.size and not outer:
            region._program = picked = DeviceGather.__new__(DeviceGather)
            picked.choose(chosen, length, stride, entry.program)
        chosen = chosen, length, stride

    cdef tuple recipe = (taken, outer, steps, offset, chosen, entry.recipe)
    if region._program is None:
        region.make(origin, recipe, dtype)
    else:
        region._first, region._origin, region._recipe = origin, origin.address, recipe
        origin.address += offset + entry.offset
        region.item, region._element = dtype, entry.element
    region._program.indexed = True
    region._program.doubles_up = number > 0 and others.program.doubles_up
    return region


cdef bint are_alike(indices, int most) except -1:
    """Whether they are a tuple of up to `most` NumPy arrays of integers, of one shape."""
    if not (type(indices) is tuple and 0 < len(indices) <= most):
        return False
    for each in indices:
        if not (cnp.PyArray_CheckExact(each) and cnp.PyArray_ISINTEGER(each) and cnp.PyArray_NDIM(each)):
            return False
        if not cnp.PyArray_SAMESHAPE(each, indices[0]):
            return False
    return True


cdef tuple raveled(tuple arrays, const Py_ssize_t *shape, const Py_ssize_t *strides):
    """Check indices on several axes, and give their places in bytes from the lowest possible one.

    With them come the offset of that one, and how many bytes the places can span.
    """
    cdef cnp.npy_intp i, count = cnp.PyArray_SIZE(arrays[0])
    cdef cnp.ndarray values, places = cnp.PyArray_ZEROS(1, &count, cnp.NPY_INT64, 0)
    cdef uint64_t *sums = <uint64_t *>cnp.PyArray_DATA(places)
    cdef const int64_t *indices
    cdef int64_t last, lowest = 0, span = 1
    cdef uint64_t wrap, index
    cdef Py_ssize_t axis
    for axis, given in enumerate(arrays):
        values, wrap = as_int64(given), shape[axis] if cnp.PyArray_ISSIGNED(given) else 0
        indices = <const int64_t *>cnp.PyArray_DATA(values)
        last = max(shape[axis] - 1, 0) * strides[axis]
        lowest, span = lowest + min(0, last), span + max(last, -last)
        for i in range(count):
            index = from_zero(indices[i], wrap)
            if index >= <uint64_t>shape[axis]:
                check_range(int(given.min()), int(given.max()), shape[axis])
            sums[i] += index * <uint64_t>strides[axis] - <uint64_t>min(0, last)
    return places, lowest, span


cdef inline cnp.ndarray as_int64(values):
    return cnp.PyArray_FROMANY(
        values, cnp.NPY_INT64, 0, 0, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )


cdef inline uint64_t from_zero(int64_t index, uint64_t wrap) noexcept:
    """Unsigned, so that nothing overflows before the check, and one comparison makes that."""
    return <uint64_t>index + (wrap & <uint64_t>(index >> 63))


cdef void leave_out(const Axes *axes, int start, int stop, Axes *rest) noexcept:
    cdef int axis
    rest.rank = 0
    for axis in range(axes.rank):
        if not start <= axis < stop:
            rest.shape[rest.rank], rest.strides[rest.rank] = axes.shape[axis], axes.strides[axis]
            rest.rank += 1


cdef int64_t fill_table(Gather gather, given, int64_t length, int64_t stride) except? -1:
    """Check indices, and turn them into displacements from the first one's, which is returned."""
    cdef cnp.ndarray values = as_int64(given)
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(values), i
    gather.table = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)
    if count == 0:
        return 0
    cdef const int64_t *indices = <const int64_t *>cnp.PyArray_DATA(values)
    cdef int64_t *table = <int64_t *>cnp.PyArray_DATA(gather.table)
    cdef uint64_t wrap = length if cnp.PyArray_ISSIGNED(given) else 0, index
    cdef uint64_t first = from_zero(indices[0], wrap)
    cdef uint64_t least = first, most = first
    for i in range(count):
        index = from_zero(indices[i], wrap)
        least, most = min(least, index), max(most, index)
        table[i] = <int64_t>((index - first) * <uint64_t>stride)
    if most >= <uint64_t>length:
        check_range(int(given.min()), int(given.max()), length)
    cdef int64_t back = <int64_t>(least - first) * stride, on = <int64_t>(most - first) * stride
    gather.lowest, gather.highest = min(back, on), max(back, on)
    return <int64_t>first * stride


def concat(*messages):
    """The messages one after another, as one. Their dtypes may differ, but not their memory."""
    cdef Py_ssize_t i
    cdef tuple parts = PyTuple_New(len(messages))
    cdef Region part
    cdef bint flat = True
    for i in range(len(messages)):
        part = as_region(messages[i])
        flat &= part._program.size > 0 and type(part._program) is not Joined
        Py_INCREF(part)
        PyTuple_SET_ITEM(parts, i, part)
    if not flat:
        parts = flattened(parts)
    for part in parts:
        if part._first.device is not (<Region>parts[0])._first.device:
            raise ValueError(
                f"concat needs one memory, got {parts[0]!r} and {part!r}; copy one over"
            )
    return joined(parts) if len(parts) > 1 else parts[0] if parts else as_region(b"")


cdef tuple flattened(tuple regions):
    """The parts of some regions, without the empty ones unless all are."""
    parts = [part for each in regions for part in each._parts or (each,) if part.size]
    return tuple(parts) or regions[-1:]
