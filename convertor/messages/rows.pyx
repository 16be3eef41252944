"""An array as rows, some of which move by lists of indices that are known to be in range."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from ..memcpy.module cimport Move, RowMove
from ..memcpy.selection cimport allowed_modules, select
from .arrays cimport cached
from .selections cimport chosen_from, leave_out

from functools import cache

from datatypes.layout import Run

from ..memcpy.indices import Checked

cnp.import_array()

cdef object COUNTING = cnp.PyArray_Arange(0, FEW_ROWS, 1, cnp.NPY_INT64)
cdef Move HOST_MOVE = Move(Run(1), Pointer(None, 0), Pointer(None, 1), 0, 1, True)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Rows:
    """An array that has been read once, for any number of `take`s along its first axis.

    A method chooses the entries from `start` to `stop` of a list that a `Grouping` has made; or,
    if None is `listed`, the rows with those numbers.
    """

    cdef Rows at(self, Pointer first):
        """Those of another array, with the same shape, strides and dtype."""
        cdef Rows other = Rows.__new__(Rows)
        other.first = first
        other.entry = self.entry
        other.length = self.length
        other.stride = self.stride
        return other

    cdef Region take(self, listed, int64_t start, int64_t stop):
        if listed is None:
            return self.region(range(start, stop), 0, self.length)
        if stop - start < len(listed):
            listed = listed[start:stop]
        if type(listed) is Checked and listed.pointer.device is not self.first.device:
            listed = listed.fetch()
        return self.region(listed, 0, self.length)

    cdef Region take_few(self, listed, int64_t start, int64_t stop):
        """`take` for at most FEW_ROWS. Consecutive ones become a list too, which needs no layout."""
        if listed is not None:
            return self.take(listed, start, stop)
        device = self.first.device
        counting = COUNTING if device is None or not device.flat else counting_on(device)
        return self.region(counting[: stop - start], start * self.stride, stop - start)

    cdef bint move_few(
        self, Module module, listed, int64_t start, int64_t stop, int64_t packed, bint packing
    ) except -1:
        """Pack or unpack at a host address, if `module_for_rows` can; or else say no."""
        if module is None or self.first.device is not None:
            return False
        cdef RowMove move = RowMove(
            <PyObject *>self.entry.program, self.first.address + self.entry.offset, self.stride,
            NULL, stop - start, packed, packing,
        )
        if listed is None:
            move.first += start * self.stride
        elif cnp.PyArray_Check(listed):
            move.rows = <const int64_t *>cnp.PyArray_DATA(listed) + start
        else:
            return False
        self.first.check(not packing)
        module.move_rows(&move)
        return True

    cdef Region region(self, chosen, int64_t offset, int64_t length):
        cdef View entry = self.entry
        cdef Pointer origin = self.first.shifted(0)
        return chosen_from(
            origin, entry.dtype, entry, entry, (), (), chosen, offset, length, self.stride
        )


cdef Rows new_rows(Pointer first, const Axes *axes, dtype):
    cdef Rows rows = Rows.__new__(Rows)
    cdef Axes inner
    leave_out(axes, 0, 1, &inner)
    rows.first = first
    rows.entry = cached(&inner, dtype, "C")
    rows.length = axes.shape[0]
    rows.stride = axes.strides[0]
    return rows


cdef Module module_for_rows():
    """The one that serves host memory, if it has `move_rows`; and else None."""
    cdef list allowed = allowed_modules(None)
    cdef Module module = None if allowed is not None else select(HOST_MOVE)
    return module if module is not None and module.moves_rows() else None


@cache
def counting_on(device):
    return Checked.uploaded(device, [COUNTING])[0]
