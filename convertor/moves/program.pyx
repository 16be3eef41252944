"""A layout as memcpy modules run it."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MAX

from ..memory.pointer cimport new_pointer

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from datatypes import folding
from datatypes.arguments import fitting
from datatypes.layout import Indexed, Run, is_regular


cdef class Program:
    """A layout, the numbers that every move asks of it, and the code that modules compile from it.

    It holds no address, so all arrays of one shape, strides and dtype share it. A module keeps its
    code in `on_host` or `on_device`. Threads share it too, and read what has been worked out without
    a lock, so the first result stays.
    """

    def __init__(self, layout):
        self.built, self.size, self.contiguous = layout, layout.size, type(layout) is Run
        self.low, self.high, _, self.doubles_up = layout.reach

    @property
    def layout(self):
        if self.built is None:
            built = self.build()
            with cython.critical_section(self):
                self.built = built if self.built is None else self.built
        return self.built

    cdef build(self):
        """The layout of a subclass, for a module that cannot run that as it is."""
        raise NotImplementedError


@cython.final
cdef class Joined(Program):
    """Regions one after another: a `concat`. It also owns the pointer to its first byte."""

    def __dealloc__(self):
        PyMem_Free(self.pieces)

    cdef reserve(self, tuple regions):
        """Take regions of one memory, none of them empty. The caller fills in their `pieces`."""
        self.regions, self.pieces = regions, <Piece *>PyMem_Malloc(len(regions) * sizeof(Piece))
        if not self.pieces:
            raise MemoryError

    cdef Pointer join(self):
        """Sum up the pieces, and return the first byte."""
        cdef Pointer pointer, first = <Pointer>self.pieces[0].first
        cdef Pointer whole = new_pointer(self, first.address, first.device, False, first.producer)
        cdef Program program
        cdef int64_t at, before = 0, distinct = 0
        cdef Py_ssize_t i
        for i in range(len(self.regions)):
            pointer, program = <Pointer>self.pieces[i].first, <Program>self.pieces[i].program
            at = pointer.address - first.address
            if program.size > INT64_MAX - self.size:
                fitting("the size", <object>self.size + <object>program.size)
            self.size += program.size
            distinct += 0 if program.indexed else program.size
            self.low, self.high = min(self.low, at + program.low), max(self.high, at + program.high)
            self.doubles_up |= program.doubles_up or (
                i > 0 and at == before and self.pieces[i - 1].program == self.pieces[i].program
            )
            whole.readonly |= pointer.readonly
            if pointer.owners is not None:
                whole.owners = whole.owners or []
                whole.owners += pointer.owners
            if pointer.producer is not first.producer:
                whole.producer = "several"
            before = at
        if first.producer is not None and first.producer != "cupy":  # each may have its own stream
            whole.producer = "several"
        self.doubles_up |= distinct > self.high - self.low
        return whole

    cdef Py_ssize_t piece_at(self, int64_t position, int64_t *begin) except -1:
        """The number of the piece that holds a packed position, and where that piece begins."""
        cdef Py_ssize_t number = 0
        begin[0] = 0
        if position:
            if self.starts is None:
                starts = [0, *accumulate([region.size for region in self.regions])]
                with cython.critical_section(self):
                    self.starts = starts if self.starts is None else self.starts
            number = bisect_right(self.starts, position) - 1
            begin[0] = self.starts[number]
        return number

    cdef build(self):
        # All memory has one range of addresses, so the pieces are a struct like any other.
        origin = self.regions[0]._first.address
        members = tuple([(each._first.address - origin, each._layout) for each in self.regions])
        regular = all([is_regular(layout) for _, layout in members])
        return (_folded if regular else _folded.__wrapped__)(members)


@lru_cache(maxsize=256)  # a program joins the same faces on every step
def _folded(members):
    return folding.sequence([folding.Placed(*member) for member in members]).layout


@cython.final
cdef class Gather(Program):
    """Copies of `entry` at the displacements in `table`: a `take`, whose indices are on the host.

    The table begins with 0, and spans `lowest` to `highest`. It is repeated over the axes of
    `shape` and `strides`, which come before the indexed one.
    """

    cdef Gather of(self, Program entry):
        """The same places, with another entry at each."""
        cdef Gather other = Gather.__new__(Gather)
        other.table, other.lowest, other.highest = self.table, self.lowest, self.highest
        other.entry, other.shape, other.strides = entry, self.shape, self.strides
        other.indexed, other.doubles_up = True, self.doubles_up
        if self.size:
            other.size = fitting("the size", <object>(self.size // self.entry.size) * entry.size)
            other.low = self.low - self.entry.low + entry.low
            other.high = self.high - self.entry.high + entry.high
        return other

    cdef build(self):
        inner = folding.table(self.table, self.entry.layout).layout
        return folding.strided(self.shape, self.strides, inner)


@cython.final
cdef class DeviceGather(Program):
    """Some of `length` copies of `entry`, `stride` apart: a `take` by `indices` on a device."""

    cdef choose(self, indices, int64_t length, int64_t stride, Program entry):
        cdef int64_t last = (length - 1) * stride
        self.indices, self.length, self.stride, self.entry = indices, length, stride, entry
        self.size = len(indices) * entry.size
        self.low, self.high = min(0, last) + entry.low, max(0, last) + entry.high

    cdef build(self):
        return Indexed(self.indices, self.length, self.stride, self.entry.layout)


cpdef bint lies_among(Pointer first, Program program, int64_t address, int64_t nbytes) noexcept:
    """Whether any of `nbytes` at `address` lies between a message's lowest and highest byte."""
    cdef Piece piece
    if not program.low - nbytes < address - first.address < program.high:
        return False
    if type(first.owner) is not Joined:
        return True
    cdef Joined joined = <Joined>first.owner
    for piece in joined.pieces[:len(joined.regions)]:
        if lies_among(<Pointer>piece.first, <Program>piece.program, address, nbytes):
            return True
    return False


cpdef tuple parts_of(Pointer pointer):
    """The regions of the concat that a pointer belongs to, if it does."""
    return (<Joined>pointer.owner).regions if type(pointer.owner) is Joined else ()
