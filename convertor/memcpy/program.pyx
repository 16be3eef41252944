"""A layout as memcpy modules run it."""

cimport cython

from ..memory.pointer cimport new_pointer

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from datatypes import folding
from datatypes.arguments import fitting
from datatypes.layout import Run, is_regular


cdef class Program:
    """A layout, the numbers that every move asks of it, and the code that modules compile from it.

    It holds no address, so all arrays of one shape, strides and dtype share it. A module keeps its
    code in `on_host` or `on_device`.
    """

    def __init__(self, layout):
        self.built, self.size, self.contiguous = layout, layout.size, type(layout) is Run
        self.low, self.high, _, self.doubles_up = layout.reach

    @property
    def layout(self):
        if self.built is None:
            self.built = self.build()
        return self.built

    cdef build(self):
        """The layout of a subclass, for a module that cannot run that as it is."""
        raise NotImplementedError


cdef class Piece:
    """A program at an address."""


@cython.final
cdef class Joined(Program):
    """Pieces one after another: a `concat`. It also owns the pointer to its first byte."""

    cdef Pointer join(self, tuple pieces):
        """Take pieces of one memory, none of them empty, and return the first byte."""
        cdef Piece piece, before = None
        cdef Pointer first = (<Piece>pieces[0])._first
        cdef Pointer whole = new_pointer(self, first.address, first.device, False, first.producer)
        cdef int64_t at
        self.pieces = pieces
        for piece in pieces:
            at = piece._first.address - first.address
            if piece._program.size > 0x7fffffffffffffff - self.size:
                fitting("the size", <object>self.size + <object>piece._program.size)
            self.size += piece._program.size
            self.low = min(self.low, at + piece._program.low)
            self.high = max(self.high, at + piece._program.high)
            self.doubles_up |= piece._program.doubles_up or (
                before is not None
                and before._program is piece._program
                and before._first.address == piece._first.address
            )
            whole.readonly |= piece._first.readonly
            if piece._first.producer is not first.producer:
                whole.producer = "several"
            before = piece
        if first.producer is not None and first.producer != "cupy":  # each may have its own stream
            whole.producer = "several"
        self.doubles_up |= self.size > self.high - self.low
        return whole

    cdef Py_ssize_t piece_at(self, int64_t position, int64_t *begin) except -1:
        """The number of the piece that holds a packed position, and where that piece begins."""
        cdef Py_ssize_t number = 0
        begin[0] = 0
        if position:
            if self.starts is None:
                self.starts = [0, *accumulate([piece._program.size for piece in self.pieces])]
            number = bisect_right(self.starts, position) - 1
            begin[0] = self.starts[number]
        return number

    cdef build(self):
        # All memory has one range of addresses, so the pieces are a struct like any other.
        origin = self.pieces[0]._first.address
        members = tuple([(p._first.address - origin, p._program.layout) for p in self.pieces])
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

    cdef build(self):
        inner = folding.table(self.table, self.entry.layout).layout
        return folding.strided(self.shape, self.strides, inner)


cpdef bint lies_among(Pointer first, Program program, int64_t address, int64_t nbytes) noexcept:
    """Whether any of `nbytes` at `address` lies between a message's lowest and highest byte."""
    cdef Piece piece
    if not program.low - nbytes < address - first.address < program.high:
        return False
    if type(first.owner) is not Joined:
        return True
    for piece in (<Joined>first.owner).pieces:
        if lies_among(piece._first, piece._program, address, nbytes):
            return True
    return False


cpdef tuple pieces_of(Pointer pointer):
    """The pieces of the concat that a pointer belongs to, if it does."""
    return (<Joined>pointer.owner).pieces if type(pointer.owner) is Joined else ()
