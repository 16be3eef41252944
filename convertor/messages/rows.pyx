"""An array as rows, some of which move by lists of indices that are known to be in range."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from ..memcpy.selection cimport allowed_modules, select
from ..moves.move cimport Move
from ..moves.program cimport Program
from .arrays cimport cached
from .selections cimport chosen_from, leave_out

from functools import cache

from datatypes.layout import Run

from ..memcpy.indices import Checked

cnp.import_array()

cdef enum:
    FEW_ROWS = 65536  # so many consecutive rows are moved by a list too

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
        device = self.first.device
        if listed is None and stop - start > FEW_ROWS:
            return self.region(range(start, stop), 0, self.length)
        if listed is None:  # a list shares its kernel with others, and needs no layout of its own
            counting = COUNTING if device is None or not device.flat else counting_on(device)
            return self.region(counting[: stop - start], start * self.stride, stop - start)
        if stop - start < len(listed):
            listed = listed[start:stop]
        if type(listed) is Checked and listed.pointer.device is not device:
            listed = listed.fetch()
        return self.region(listed, 0, self.length)

    cdef bint move(
        self, Module module, listed, int64_t start, int64_t stop, RowMove *move
    ) except -1:
        """Fill in the rest of a move that has its packed side, and carry it out; or else say no.

        The `module` is that of `module_for_rows`.
        """
        if module is None or self.first.device is not None or type(listed) is Checked:
            return False
        move.entry = <PyObject *>self.entry.program
        move.first = self.first.address + self.entry.offset
        move.stride = self.stride
        move.count = stop - start
        if listed is None:
            move.first += start * self.stride
            move.rows = NULL
        else:
            move.rows = <const int64_t *>cnp.PyArray_DATA(listed) + start
        self.first.check(not move.packing)
        module.move_rows(move)
        return True

    cdef Pointer block(self, int64_t start):
        """The first byte of the rows from `start` on, if those have no gaps; and else None."""
        cdef Program row = self.entry.program
        if not (row.contiguous and row.size == self.stride):
            return None
        return self.first.shifted(self.entry.offset + start * self.stride)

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
