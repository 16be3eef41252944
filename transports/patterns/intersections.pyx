"""Intersects the boxes that ranks have with those that they want.

A *table* has the bytes of an `Extent` for each axis of each block. A *period* is 0 on an axis that
has none. A tree of bounding boxes finds the blocks that meet, so the time follows the pieces.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t
from libc.stdlib cimport qsort

from convertor.messages.arrays cimport MOST_AXES
from convertor.moves.instructions cimport zeroed

from ..plans.keys cimport add_bytes

from bisect import bisect_right

import numpy as np

cnp.import_array()

cdef enum:
    FIRST_ROOM = 32  # for pieces

cdef object INT64 = np.dtype(np.int64)


cdef struct Extent:  # of a block along one axis, in global indices
    int64_t origin, end  # of its array
    int64_t first, stop  # of the cells that it owns
    int64_t core_first, core_stop  # of all that lies between its ghosts


cdef struct Range:  # of a box along one axis
    int64_t origin  # of its array
    int64_t low, high


cdef struct Node:  # of a tree. Its children follow it.
    Py_ssize_t end  # the node after all those
    Py_ssize_t block  # of a leaf, or else -1


cdef struct Found:  # a piece, while those of a wanted block are sorted
    int64_t *row
    int64_t *place  # its first index in that block
    int axes


def table_of(list starts, list shapes, list widths):
    """That of some blocks, from the first index and the shape of each, and the pairs of widths."""
    cdef bytearray table = bytearray()
    cdef int64_t first, low, high
    cdef Extent extent
    for start, shape in zip(starts, shapes):
        for first, length, (low, high) in zip(start, shape, widths):
            extent.origin = first - low
            extent.end = extent.origin + <int64_t>length
            extent.first = extent.core_first = first
            extent.stop = extent.core_stop = extent.end - high
            add_bytes(table, &extent, sizeof(Extent))
    return bytes(table)


@cython.final
cdef class Tree:
    """The cells that some blocks of a table own, from `first` up to `stop`."""

    cdef int axes
    cdef int64_t periods[MOST_AXES]
    cdef const Extent *table  # only while it is made
    cdef Py_ssize_t count  # of the nodes
    cdef Node *nodes
    cdef Range *bounds  # by node and axis. A leaf's is its box, moved into the first period.

    # The pieces that have been found:
    cdef int64_t *rows  # as in `pieces_between`
    cdef Found *found
    cdef Py_ssize_t used, room

    def __init__(self, bytes table, Py_ssize_t first, Py_ssize_t stop, periods):
        cdef Py_ssize_t block, filled = 0
        cdef Range box[MOST_AXES]
        cdef int axis
        self.axes = len(periods)
        self.table = extents_in(table)
        for axis in range(self.axes):
            self.periods[axis] = periods[axis]
        self.make_room()
        self.nodes = <Node *>zeroed(2 * (stop - first), sizeof(Node))
        self.bounds = <Range *>zeroed(2 * (stop - first) * self.axes, sizeof(Range))
        cdef Py_ssize_t *blocks = <Py_ssize_t *>zeroed(stop - first, sizeof(Py_ssize_t))
        for block in range(first, stop):
            for axis in range(self.axes):
                box[axis] = self.owned(block, axis)
            blocks[filled] = block
            filled += not is_empty(box, self.axes)
        if filled:
            self.grow(blocks, filled)
        PyMem_Free(blocks)

    def __dealloc__(self):
        PyMem_Free(self.nodes)
        PyMem_Free(self.bounds)
        PyMem_Free(self.rows)
        PyMem_Free(self.found)

    cdef inline Range owned(self, Py_ssize_t block, int axis) noexcept:
        cdef const Extent *cells = self.table + block * self.axes + axis
        cdef int64_t shift = 0, period = self.periods[axis]
        if period and not 0 <= cells.first < period:
            shift = cells.first - cells.first % period
        return Range(cells.origin - shift, cells.first - shift, cells.stop - shift)

    cdef void grow(self, Py_ssize_t *blocks, Py_ssize_t count) noexcept:
        """Add the node of some blocks, and halve the axis along which they are spread furthest."""
        cdef Node *node = self.nodes + self.count
        cdef Range *bounds = self.bounds + self.count * self.axes
        cdef int64_t highest, widest = 0, middle = 0
        cdef Py_ssize_t i, below = 0
        cdef int axis, halved = -1
        cdef Range cells
        self.count += 1
        for axis in range(self.axes):
            bounds[axis] = self.owned(blocks[0], axis)
            highest = bounds[axis].low
            for i in range(1, count):
                cells = self.owned(blocks[i], axis)
                bounds[axis].low = min(bounds[axis].low, cells.low)
                bounds[axis].high = max(bounds[axis].high, cells.high)
                highest = max(highest, cells.low)
            if highest - bounds[axis].low > widest:
                widest = highest - bounds[axis].low
                middle = bounds[axis].low + widest // 2
                halved = axis
        node.block = blocks[0] if count == 1 else -1
        if count > 1:
            for i in range(count if halved >= 0 else 0):
                if self.owned(blocks[i], halved).low <= middle:
                    blocks[below], blocks[i] = blocks[i], blocks[below]
                    below += 1
            below = below or count // 2
            self.grow(blocks, below)
            self.grow(blocks + below, count - below)
        node.end = self.count

    cdef find_wanted(self, const Extent *block, Py_ssize_t own, bint corners):
        """Find the pieces of a block's array; or without `corners`, of its core and its faces.

        If that array is one of the tree's, `own` is its number there, and otherwise -1.
        """
        cdef Range box[MOST_AXES]
        cdef const Extent *cells
        cdef int axis
        for axis in range(self.axes):
            cells = block + axis
            box[axis] = Range(cells.origin, cells.origin, cells.end) if corners else core(cells)
        self.find(box, own)
        for axis in range(0 if corners else self.axes):
            cells = block + axis
            box[axis] = Range(cells.origin, cells.origin, cells.core_first)
            self.find(box, own)
            box[axis] = Range(cells.origin, cells.core_stop, cells.end)
            self.find(box, own)
            box[axis] = core(cells)

    cdef find(self, const Range *box, Py_ssize_t own):
        """Find the pieces of a box, in any period."""
        cdef Range moved[MOST_AXES]
        if self.count and not is_empty(box, self.axes):
            self.find_moved(box, moved, 0, own)

    cdef find_moved(self, const Range *box, Range *moved, int axis, Py_ssize_t own):
        """`find`, where the box has been `moved` by whole periods along the axes before one."""
        if axis == self.axes:
            return self.find_here(moved, own)
        cdef Range cells = box[axis]
        cdef int64_t shift = 0, period = self.periods[axis]
        if period:
            shift = ((cells.low - self.bounds[axis].high) // period + 1) * period
        while cells.high - shift > self.bounds[axis].low:
            moved[axis] = Range(cells.origin - shift, cells.low - shift, cells.high - shift)
            self.find_moved(box, moved, axis + 1, own)
            if not period:
                break
            shift += period

    cdef find_here(self, const Range *box, Py_ssize_t own):
        cdef const Range *bounds
        cdef Py_ssize_t at = 0
        while at < self.count:
            bounds = self.bounds + at * self.axes
            if not meet(bounds, box, self.axes):
                at = self.nodes[at].end
                continue
            if self.nodes[at].block >= 0:
                self.add(self.nodes[at].block, bounds, box, own)
            at += 1

    cdef add(self, Py_ssize_t block, const Range *had, const Range *box, Py_ssize_t own):
        """Add the row of a piece, unless its cells would go to themselves."""
        if self.used == self.room:
            self.make_room()
        cdef int axis, axes = self.axes
        cdef int64_t *row = self.rows + self.used * (2 + 3 * axes)
        cdef bint is_in_place = block == own
        cdef int64_t low
        row[0] = block
        for axis in range(axes):
            low = max(had[axis].low, box[axis].low)
            row[1 + axis] = low - had[axis].origin
            row[2 + axes + axis] = low - box[axis].origin
            row[2 + 2 * axes + axis] = min(had[axis].high, box[axis].high) - low
            is_in_place &= had[axis].origin == box[axis].origin
        self.used += not is_in_place

    cdef Py_ssize_t take_found(self) noexcept:
        """Sort the pieces into `found`, by their places. They stay until more are found."""
        cdef Py_ssize_t i, count = self.used
        cdef int64_t *row = self.rows
        for i in range(count):
            self.found[i] = Found(row, row + 2 + self.axes, self.axes)
            row += 2 + 3 * self.axes
        qsort(self.found, count, sizeof(Found), compare_places)
        self.used = 0
        return count

    cdef make_room(self):
        self.room = max(2 * self.room, FIRST_ROOM)
        self.rows = <int64_t *>resized(self.rows, self.room * (2 + 3 * self.axes) * sizeof(int64_t))
        self.found = <Found *>resized(self.found, self.room * sizeof(Found))


def pieces_between(had, wanted, int rank, periods, bint corners=True):
    """The pieces that go from this rank to each peer, and those that come from each.

    Each side is the table of all ranks' blocks, and a list with the number of each rank's first
    block, and then their count. In a halo the two are one object.

    A piece is a row: the block that has it, and its first index there; the block that wants it, and
    its first index there; and its shape. Blocks are numbered within their ranks. Both ends find the
    same rows, in order of the wanted block and of the place in it.
    """
    cdef list owners = had[1], readers = wanted[1]
    cdef Tree everyones = Tree(had[0], 0, owners[-1], periods)
    cdef Tree tree, ours = Tree(had[0], owners[rank], owners[rank + 1], periods)
    cdef const Extent *blocks = extents_in(wanted[0])
    cdef dict by_peer, outgoing = {}, incoming = {}
    cdef int axes = ours.axes, width = 2 + 3 * axes
    cdef Py_ssize_t reader, block, first, i
    cdef Py_ssize_t owner = 0, owner_first = 0, owner_stop = 0
    cdef int64_t *row
    for reader in range(len(readers) - 1):
        tree, by_peer = (everyones, incoming) if reader == rank else (ours, outgoing)
        first = readers[reader]
        for block in range(first, readers[reader + 1]):
            tree.find_wanted(blocks + block * axes, block if had is wanted else -1, corners)
            for i in range(tree.take_found()):
                row = tree.found[i].row
                if not owner_first <= row[0] < owner_stop:
                    owner = bisect_right(owners, row[0]) - 1
                    owner_first = owners[owner]
                    owner_stop = owners[owner + 1]
                row[0] -= owner_first
                row[1 + axes] = block - first
                peer = owner if reader == rank else reader
                if (rows := by_peer.get(peer)) is None:
                    rows = by_peer[peer] = bytearray()
                add_bytes(rows, row, width * sizeof(int64_t))
    for by_peer in outgoing, incoming:
        for peer, rows in by_peer.items():
            by_peer[peer] = np.ndarray((len(rows) // (8 * width), width), INT64, rows)
    if rank in incoming:
        outgoing[rank] = incoming[rank]
    return outgoing, incoming


def volumes(cnp.ndarray pieces):
    """The number of cells in each of some rows of `pieces_between`."""
    cdef Py_ssize_t i, axis, axes = (pieces.shape[1] - 2) // 3
    cdef const int64_t *shape
    cdef int64_t cells
    cdef list found = []
    for i in range(pieces.shape[0]):
        shape = <int64_t *>cnp.PyArray_GETPTR2(pieces, i, 2 + 2 * axes)
        cells = 1
        for axis in range(axes):
            cells *= shape[axis]
        found.append(cells)
    return found


def first_overlap(bytes table, Py_ssize_t count, blocks, periods):
    """One of some `blocks` that owns cells with another of the `count` in a table, or None.

    The result is that block, the other, and the first index and the shape of those cells.
    """
    cdef Tree tree = Tree(table, 0, count, periods)
    cdef int axis, axes = tree.axes
    cdef const Extent *cells
    cdef Range box[MOST_AXES]
    cdef Py_ssize_t block
    for block in blocks:
        cells = extents_in(table) + block * axes
        for axis in range(axes):
            box[axis] = Range(cells[axis].origin, cells[axis].first, cells[axis].stop)
        tree.find(box, block)
        if tree.used:
            low = [box[axis].origin + tree.rows[2 + axes + axis] for axis in range(axes)]
            shape = [tree.rows[2 + 2 * axes + axis] for axis in range(axes)]
            return block, tree.rows[0], low, shape


cdef inline const Extent *extents_in(bytes table) noexcept:
    return <const Extent *><const char *>table


cdef inline Range core(const Extent *cells) noexcept:
    return Range(cells.origin, cells.core_first, cells.core_stop)


cdef inline bint is_empty(const Range *box, int axes) noexcept:
    cdef int axis
    for axis in range(axes):
        if box[axis].low >= box[axis].high:
            return True
    return False


cdef inline bint meet(const Range *one, const Range *other, int axes) noexcept:
    cdef int axis
    for axis in range(axes):
        if one[axis].low >= other[axis].high or other[axis].low >= one[axis].high:
            return False
    return True


cdef int compare_places(const void *one, const void *other) noexcept nogil:
    cdef const int64_t *ours = (<Found *>one).place
    cdef const int64_t *theirs = (<Found *>other).place
    cdef int axis
    for axis in range((<Found *>one).axes):
        if ours[axis] != theirs[axis]:
            return -1 if ours[axis] < theirs[axis] else 1
    return 0


cdef void *resized(void *memory, size_t nbytes) except NULL:
    memory = PyMem_Realloc(memory, nbytes)
    if memory == NULL:
        raise MemoryError
    return memory
