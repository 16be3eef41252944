"""Messages that are chosen from an array by index, or joined from several."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from ..memcpy.program cimport Gather, Joined
from ..memory.pointer cimport Pointer
from .arrays cimport View, read_array, view_with
from .parsing cimport as_region, joined
from .region cimport Region

from datatypes.arguments import fitting, integer

from .indices import check_range, has_arrays, on_one_axis, on_several_axes
from .recipes import taken

cnp.import_array()


def take(array, indices, axis=0):
    """The region of `numpy.take(array, indices, axis)`, without copying the array.

    `indices` are integers, which may be negative, or a boolean mask, in host or device memory. A
    tuple of arrays indexes as many axes from `axis` on, and selects what `array[indices]` does.
    They are checked and copied, so the caller may change them afterwards.
    """
    cdef Pointer origin
    cdef tuple shape, strides
    origin, shape, strides, dtype = read_array(array, "array")
    cdef Py_ssize_t count = 1, at = axis if type(axis) is int else integer("axis", axis)
    if not -len(shape) <= at < len(shape):
        raise IndexError(f"axis {at} is out of range for an array of shape {shape}")
    at %= len(shape)

    chosen, offset, length, stride = indices, 0, shape[at], strides[at]
    if isinstance(indices, tuple) and has_arrays(indices):
        count, (chosen, offset, length, stride) = on_several_axes(
            indices, shape[at:], strides[at:], origin.device
        )
    elif not (cnp.PyArray_Check(indices) and cnp.PyArray_ISINTEGER(indices)):
        chosen, offset, length, stride = on_one_axis(indices, length, stride, origin.device)

    # The views leave out the indexed axes, so an array whose length changes needs no new ones.
    outer, inner = shape[:at], shape[at + count :]
    cdef View entry = view_with(inner, strides[at + count :], dtype, "C"), others = entry
    if at:
        others = view_with(outer + inner, strides[:at] + strides[at + count :], dtype, "C")
    number = cnp.PyArray_SIZE(chosen) if cnp.PyArray_Check(chosen) else len(chosen)
    if <double>number * others.program.size >= 2.0**62:
        fitting("the size", number * <object>others.program.size)

    cdef Region region = Region.__new__(Region)
    cdef Gather gather
    if not cnp.PyArray_Check(chosen):
        if isinstance(chosen, range):
            offset, chosen = chosen.start * stride, (number, chosen.step * stride)
        else:
            chosen = chosen, length, stride
        region.make(origin, (taken, outer, strides[:at], offset, chosen, entry.recipe), dtype)
        return region

    gather = Gather.__new__(Gather)
    offset += fill_table(gather, chosen, length, stride)
    gather.entry, gather.shape, gather.strides = entry.program, outer, strides[:at]
    gather.size = number * others.program.size
    if gather.size:
        gather.low = gather.lowest + others.program.low
        gather.high = gather.highest + others.program.high
        gather.doubles_up = others.program.doubles_up or gather.size > gather.high - gather.low
    region._first, region._origin, region._program = origin, origin.address, gather
    origin.address += offset + entry.offset
    region._recipe = taken, outer, gather.strides, offset, gather.table, entry.recipe
    region.item, region._element = dtype, entry.element
    return region


cdef int64_t fill_table(Gather gather, given, int64_t length, int64_t stride) except? -1:
    """Check indices, and turn them into displacements from the first one's, which is returned."""
    cdef cnp.ndarray values = cnp.PyArray_FROMANY(
        given, cnp.NPY_INT64, 0, 0, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
    )
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(values), i
    gather.table = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)
    if count == 0:
        return 0
    cdef const int64_t *indices = <const int64_t *>cnp.PyArray_DATA(values)
    cdef int64_t *table = <int64_t *>cnp.PyArray_DATA(gather.table)
    # Unsigned, so that nothing overflows before the check, and one comparison makes that.
    cdef uint64_t wrap = length if cnp.PyArray_ISSIGNED(given) else 0, index
    cdef uint64_t first = <uint64_t>indices[0] + (wrap if indices[0] < 0 else 0)
    cdef uint64_t least = first, most = first
    for i in range(count):
        index = <uint64_t>indices[i] + (wrap & <uint64_t>(indices[i] >> 63))
        least, most = min(least, index), max(most, index)
        table[i] = <int64_t>((index - first) * <uint64_t>stride)
    if most >= <uint64_t>length:
        check_range(int(given.min()), int(given.max()), length)
    cdef int64_t back = <int64_t>(least - first) * stride, on = <int64_t>(most - first) * stride
    gather.lowest, gather.highest = min(back, on), max(back, on)
    return <int64_t>first * stride


def concat(*messages):
    """The messages one after another, as one. Their dtypes may differ, but not their memory."""
    cdef Region region = None, part
    cdef list parts = []
    for message in messages:
        region = as_region(message)
        if type(region._program) is Joined:
            parts.extend((<Joined>region._program).pieces)
        elif region._program.size:
            parts.append(region)
    for part in parts:
        if part._first.device is not (<Region>parts[0])._first.device:
            raise ValueError(
                f"concat needs one memory, got {parts[0]!r} and {part!r}; copy one over"
            )
    if len(parts) > 1:
        return joined(parts)
    return parts[0] if parts else as_region(b"") if region is None else region
