"""The host engine as a memcpy module."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uintptr_t

from ...memory.pointer cimport Pointer
from ...memory.pool cimport scratch
from ...moves.move cimport Module, Move, Part, RowMove, new_move
from ...moves.program cimport Gather, Program

import numpy as np

from datatypes.axes import axes_of, is_disjoint
from datatypes.folding import BYTE, strided
from datatypes.layout import Ragged, Repeat, Run, Table, few_runs

from ... import settings
from ...memory import in_flight

cnp.import_array()

cdef object DONE = in_flight.DONE


cdef extern from "engine.h" nogil:
    ctypedef enum NodeKind "Kind":
        RUN, REPEAT, TABLE, RAGGED, SEQUENCE

    ctypedef struct Node:
        NodeKind kind
        int64_t size, low, high, count, stride
        const int64_t *displacements
        const int64_t *starts
        const Node *child
        const Node **children
        const Node *strided
        int64_t traffic
        bint has_tiles, scattered

    ctypedef struct Fragment:
        const Node *layout
        char *user
        char *packed
        int64_t start, stop
        bint packing

    ctypedef struct Span:
        int64_t native, external, is_signed, count

    ctypedef struct Pattern:
        const Span *spans
        int64_t count, native, external

    ctypedef struct Path:
        const char *name

    void study_node(Node *node)
    int64_t useful_threads(const Fragment *fragment)
    void move_fragment(const Fragment *fragment, int threads)
    bint convert_fragment(const Fragment *fragment, const Pattern *pattern, int threads)
    const Path *usable_paths()
    void use_path(const Path *path, int64_t scale)


cdef extern from "tuning.h":
    enum: LINE, FEW_RUNS, SHORT_ROW, CONVERTED_BYTES, BOUNCE_BYTES, STREAM_BYTES


LARGEST_PERIOD = CONVERTED_BYTES


cdef enum:
    # A smaller copy is over in microseconds, a few times what handing over the GIL takes.
    RELEASE_GIL_BYTES = 128 << 10
    UNPOOLED_BYTES = 64 << 10  # malloc reuses such blocks by itself


def paths():
    """The sets of vector instructions that this processor has loops for, the best first."""
    names = []
    while usable_paths()[len(names)].name:
        names.append(usable_paths()[len(names)].name.decode())
    return names


def use(name, scale=1):
    """Move with one of `paths()` from now on, as if messages were `scale` times their size."""
    use_path(&usable_paths()[paths().index(name)], scale)


use(paths()[0])


cdef class Host(Module):
    cpdef refusal(self, Move move):
        if move.user.device is not None or move.packed.device is not None:
            return "it serves host memory only"

    cpdef start(self, Move move):
        cdef Part part
        part.nbytes = 0
        while move.advance(&part):
            run(
                <Program>part.program, <char *>(<Pointer>part.user).address, <char *>part.packed,
                part.start, part.start + part.nbytes, move.packing,
            )
        return DONE

    cdef bint moves_rows(self) noexcept:
        return True

    cdef move_rows(self, const RowMove *move):
        move_listed(move)

    def copy(self, Move move not None, Program source not None):
        """In one pass, or else by way of a buffer that stays in the cache."""
        if copy_as_box(move, source):
            return DONE
        cdef Pointer bounce = scratch(None, min(move.nbytes, BOUNCE_BYTES))
        cdef int64_t nbytes, start = 0
        while start < move.nbytes:
            nbytes = min(move.nbytes - start, BOUNCE_BYTES)
            self.start(new_move(source, move.packed, bounce, start, nbytes, True, None))
            self.start(new_move(move.program, move.user, bounce, start, nbytes, False, None))
            start += nbytes
        return DONE

    def describe(self, move):
        return "one pass of compiled loops"

    def encodes(self, copy, queueing):
        return True

    def instructions(self, copies, queueing):
        return [HostCopies(copies)]


@cython.final
@cython.no_gc
cdef class Tree:
    """A layout as C nodes. This is its root, which keeps its children and its tables alive."""

    cdef Node node
    cdef object children, displacements, starts, strided
    cdef int looks  # how often `can_share` has looked for a byte that is in it twice
    cdef bint disjoint

    def __dealloc__(self):
        PyMem_Free(self.node.children)

    cdef Tree over(self, NodeKind kind, int64_t count, int64_t stride, int64_t low, int64_t high):
        """A parent with `count` copies of this one, from `low` to `high`. It is not studied yet."""
        cdef Tree tree = Tree.__new__(Tree)
        tree.node.kind, tree.node.count, tree.node.stride = kind, count, stride
        tree.node.low, tree.node.high = low + self.node.low, high + self.node.high
        tree.node.size, tree.node.child, tree.children = count * self.node.size, &self.node, self
        return tree

    cdef Tree repeated(self, int64_t count, int64_t stride):
        cdef int64_t last = (count - 1) * stride
        cdef Tree tree = self.over(REPEAT, count, stride, min(0, last), max(0, last))
        study_node(&tree.node)
        return tree

    cdef Tree tabled(self, displacements, int64_t lowest, int64_t highest):
        cdef Tree tree = self.over(TABLE, len(displacements), 0, lowest, highest)
        tree.displacements, tree.node.displacements = displacements, entries(displacements)
        study_node(&tree.node)
        return tree


cdef inline Tree tree_of(Program program):
    if program.on_host is None:
        is_gather = type(program) is Gather
        tree = gathering(program) if is_gather else program.layout.compiled(compile_tree)
        with cython.critical_section(program):
            program.on_host = tree if program.on_host is None else program.on_host
    return <Tree>program.on_host


cdef Tree gathering(Gather gather):
    """The nodes of a `take`, over those of its entry, which are compiled once."""
    cdef Program entry = gather.entry
    cdef Tree tree = tree_of(entry) if entry.contiguous else entry.layout.compiled(compile_child)
    tree = tree.tabled(gather.table, gather.lowest, gather.highest)
    for axis in reversed(range(len(gather.shape))):
        if gather.shape[axis] > 1:
            tree = tree.repeated(gather.shape[axis], gather.strides[axis])
    return tree


def compile_tree(layout):
    if isinstance(layout, Repeat):
        return (<Tree>layout.child.compiled(compile_child)).repeated(layout.count, layout.stride)
    cdef Tree child, tree = Tree.__new__(Tree)
    tree.node.kind, tree.node.size = RUN, layout.size
    tree.node.low, tree.node.high, _, _ = layout.reach
    if not isinstance(layout, Run):
        tree.displacements, tree.node.count = layout.displacements, len(layout.displacements)
        tree.node.kind, tree.node.displacements = TABLE, entries(tree.displacements)
        if not isinstance(layout, Table):
            tree.starts, tree.node.starts = layout.starts, entries(layout.starts)
        if isinstance(layout, Ragged):
            tree.node.kind, tree.node.stride = RAGGED, layout.stride
        if isinstance(layout, (Table, Ragged)):
            tree.children = child = layout.child.compiled(compile_child)
            tree.node.child = &child.node
        else:
            tree.children = [each.compiled(compile_child) for each in layout.children]
            tree.node.kind = SEQUENCE
            tree.node.children = <const Node **>PyMem_Calloc(tree.node.count, sizeof(Node *))
            if not tree.node.children:
                raise MemoryError
            for i, child in enumerate(tree.children):
                tree.node.children[i] = &child.node
    study_node(&tree.node)
    return tree


def compile_child(layout):
    """A child of a few runs becomes a plain list of them, which the walker moves in batches."""
    is_row = isinstance(layout, Repeat) and isinstance(layout.child, Run)
    if is_row and layout.count >= SHORT_ROW and abs(layout.stride) * layout.count > LINE:
        return compile_tree(layout)  # long enough for a loop of its own, and too wide to shuffle
    runs = None if isinstance(layout, Run) else few_runs(layout, FEW_RUNS)
    if runs is None:
        return compile_tree(layout)
    cdef list offsets = [], starts = [0]
    for offset, length in runs:
        offsets.append(offset)
        starts.append(starts[-1] + length)
    cdef Tree byte = BYTE.compiled(compile_tree), tree = Tree.__new__(Tree)
    tree.displacements, tree.starts = np.array(offsets, np.int64), np.array(starts, np.int64)
    tree.node.kind, tree.node.count, tree.node.stride = RAGGED, len(offsets), 1
    tree.node.displacements, tree.node.starts = entries(tree.displacements), entries(tree.starts)
    tree.node.size, tree.node.child, tree.children = layout.size, &byte.node, byte
    tree.node.low, tree.node.high, _, _ = layout.reach
    tree.strided = as_repeats(layout)
    tree.node.strided = &(<Tree>tree.strided).node if tree.strided is not None else NULL
    study_node(&tree.node)
    return tree


cdef Tree as_repeats(layout):
    """The nodes of a strided layout with all its axes, which tiles need; or else None."""
    axes = axes_of(layout)
    if axes is None:
        return None
    cdef Tree tree = compile_tree(Run(axes.pop()[0]))
    for count, stride in reversed(axes):
        tree = tree.repeated(count, stride)
    return tree


cdef const int64_t *entries(cnp.ndarray table) except NULL:
    assert cnp.PyArray_IS_C_CONTIGUOUS(table) and cnp.PyArray_ITEMSIZE(table) == 8
    return <const int64_t *>cnp.PyArray_DATA(table)


cdef run(Program program, char *user, char *packed, int64_t start, int64_t stop, bint packing):
    cdef Fragment fragment = Fragment(&tree_of(program).node, user, packed, start, stop, packing)
    cdef int threads = threads_for(&fragment, program)
    if stop - start < RELEASE_GIL_BYTES:
        move_fragment(&fragment, threads)
    else:
        with nogil:
            move_fragment(&fragment, threads)


cdef int threads_for(const Fragment *fragment, Program program) except 0:
    cdef int threads = threads_among(useful_threads(fragment))
    return threads if threads == 1 or fragment.packing or can_share(program) else 1


cdef bint can_share(Program program) except -1:
    """Whether threads may unpack it. At a repeated index they would race, and the last must win.

    Sorting a table takes longer than one unpack gains from threads, so that waits for the second.
    """
    cdef Tree tree = tree_of(program)
    cdef Gather gather
    if not tree.disjoint and tree.looks < 2:
        if type(program) is Gather:  # whose own layout would take time to fold
            gather = <Gather>program
            layout = strided(gather.shape, gather.strides, Table(gather.table, gather.entry.layout))
        else:
            layout = program.layout
        tree.disjoint = is_disjoint(layout, tree.looks > 0)
        tree.looks += 1
    return tree.disjoint


cdef class Conversion:
    """The pattern of a message's numbers in external32: a table with a row for each `Span`."""

    cdef Pattern pattern
    cdef object spans

    def __cinit__(self, spans):
        self.spans, self.pattern = spans, Pattern(<const Span *>entries(spans), len(spans), 0, 0)
        cdef Span span
        for span in self.pattern.spans[:self.pattern.count]:
            self.pattern.native += span.count * span.native
            self.pattern.external += span.count * span.external

    @property
    def period(self):
        """The external bytes after which the pattern repeats."""
        return self.pattern.external

    def convert(self, Move move not None):
        """Carry out a move of whole periods, in external bytes. False if a value does not fit."""
        cdef int64_t native = self.pattern.native, external = self.pattern.external
        cdef Fragment fragment = Fragment(
            &tree_of(move.program).node, <char *>move.user.address, <char *>move.packed.address,
            move.start // external * native, (move.start + move.nbytes) // external * native,
            move.packing,
        )
        cdef int threads = threads_for(&fragment, move.program)
        cdef bint fits
        if move.nbytes < RELEASE_GIL_BYTES:
            return convert_fragment(&fragment, &self.pattern, threads)
        with nogil:
            fits = convert_fragment(&fragment, &self.pattern, threads)
        return fits


include "copies.pxi"
include "listed.pxi"
include "queue.pxi"
