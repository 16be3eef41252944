# cython: language_level=3, binding=False, auto_pickle=False
"""The host engine's Python face, and the short way to it."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport getenv

from itertools import islice

import numpy as np

from convertor import settings
from convertor.memcpy.module import UNRIVALLED
from datatypes.folding import BYTE, strided_bytes
from datatypes.layout import Ragged, Repeat, Run, Table

cnp.import_array()

cdef set unrivalled = UNRIVALLED


cdef extern from "engine.h" nogil:
    ctypedef enum Kind:
        RUN, REPEAT, TABLE, RAGGED, SEQUENCE

    ctypedef struct Node:
        Kind kind
        int64_t size, low, high, count, stride
        const int64_t *displacements
        const int64_t *starts
        const Node *child
        const Node **children

    ctypedef struct Window:
        const Node *layout
        char *user
        char *packed
        int64_t start, stop
        bint packing, uncached

    ctypedef struct Span:
        int64_t native, external, is_signed, count

    ctypedef struct Pattern:
        const Span *spans
        int64_t count, native, external

    ctypedef struct Path:
        const char *name

    void study_node(Node *node)
    int64_t useful_threads(const Window *window)
    void move_window(const Window *window, int threads)
    bint convert_window(const Window *window, const Pattern *pattern, int threads)
    const Path *usable_paths()
    void use_path(const Path *path, int64_t scale)


cdef extern from "tuning.h":
    enum: FEW_RUNS, CONVERTED_BYTES


LARGEST_PERIOD = CONVERTED_BYTES


cdef enum:
    # A smaller copy takes less time than handing the GIL over and getting it back.
    RELEASE_GIL_BYTES = 16 << 10
    UNPOOLED_BYTES = 64 << 10  # malloc reuses such blocks by itself
    MOST_VIEWS = 1024
    MOST_AXES = 64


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


cdef class Program:
    """A layout as C nodes."""

    cdef Node node
    cdef list parts  # what the node points into
    cdef bint doubles_up

    def __cinit__(self, layout):
        self.parts = []
        self.node.size = layout.size
        self.node.low, self.node.high, _, self.doubles_up = layout.reach
        if isinstance(layout, Run):
            self.node.kind = RUN
        elif isinstance(layout, Repeat):
            self.node.kind, self.node.count, self.node.stride = REPEAT, layout.count, layout.stride
            self.node.child = self.link(layout.child)
        else:
            self.node.count = len(layout.displacements)
            self.node.displacements = self.table(layout.displacements)
            if isinstance(layout, Table):
                self.node.kind, self.node.child = TABLE, self.link(layout.child)
            elif isinstance(layout, Ragged):
                self.node.kind, self.node.child = RAGGED, self.link(layout.child)
                self.node.starts, self.node.stride = self.table(layout.starts), layout.stride
            else:
                self.node.kind, self.node.starts = SEQUENCE, self.table(layout.starts)
                self.node.children = <const Node **>PyMem_Calloc(self.node.count, sizeof(Node *))
                if not self.node.children:
                    raise MemoryError
                for i, child in enumerate(layout.children):
                    self.node.children[i] = self.link(child)
        study_node(&self.node)

    def __dealloc__(self):
        PyMem_Free(self.node.children)

    cdef const Node *link(self, layout) except NULL:
        cdef Program child = as_few_runs(layout).compiled(Program)
        self.parts.append(child)
        return &child.node

    cdef const int64_t *table(self, const int64_t[::1] values) except NULL:
        self.parts.append(values.base)
        return &values[0]

    def move(self, uintptr_t user, uintptr_t packed, int64_t start, int64_t nbytes, bint packing,
             bint uncached=False):
        """Move a window that the caller has checked."""
        self.run(<char *>user, <char *>packed, start, start + nbytes, packing, uncached)

    cdef void run(self, char *user, char *packed, int64_t start, int64_t stop, bint packing,
                  bint uncached=False):
        cdef Window window = Window(&self.node, user, packed, start, stop, packing, uncached)
        cdef int threads = threads_for(&window)
        if stop - start < RELEASE_GIL_BYTES:
            move_window(&window, threads)
        else:
            with nogil:
                move_window(&window, threads)

    cdef bint apart(self, char *user, char *packed, int64_t nbytes) noexcept:
        return packed + nbytes <= user + self.node.low or user + self.node.high <= packed


cdef int threads_for(const Window *window) except 0:
    cdef int64_t useful = useful_threads(window)
    return min(useful, settings.threads()) if useful > 1 else 1


cdef as_few_runs(layout):
    """A layout of a few runs as a plain list of them, which the walker moves in batches."""
    if isinstance(layout, Run):
        return layout
    runs = list(islice(layout.runs(0), FEW_RUNS + 1))
    if len(runs) > FEW_RUNS:
        return layout
    offsets, lengths = zip(*runs)
    return Ragged(np.array(offsets, np.int64), np.cumsum((0, *lengths), dtype=np.int64), 1, BYTE)


cdef class Shortcut:
    """A checked region of host memory, ready for the calls below."""

    cdef Program program
    cdef char *user
    cdef bint writable

    def __cinit__(self, layout, uintptr_t user, bint writable):
        self.program, self.user, self.writable = layout.compiled(Program), <char *>user, writable


cdef class Conversion:
    """A checked region of host memory, and the pattern of its numbers in external32."""

    cdef Shortcut region
    cdef Pattern pattern
    cdef const int64_t[:, ::1] spans

    def __cinit__(self, layout, user, writable, const int64_t[:, ::1] spans):
        self.region, self.spans = Shortcut(layout, user, writable), spans
        self.pattern = Pattern(<const Span *>&spans[0, 0], spans.shape[0], 0, 0)
        cdef Span span
        for span in self.pattern.spans[:self.pattern.count]:
            self.pattern.native += span.count * span.native
            self.pattern.external += span.count * span.external

    @property
    def period(self):
        """In external bytes."""
        return self.pattern.external

    cpdef bint move(self, uintptr_t packed, int64_t start, int64_t nbytes, bint packing) except -1:
        """Move whole periods that the caller has checked. False if a value does not fit."""
        cdef int64_t native = self.pattern.native, external = self.pattern.external
        cdef Window window = Window(
            &self.region.program.node, self.region.user, <char *>packed,
            start // external * native, (start + nbytes) // external * native, packing, False,
        )
        cdef int threads = threads_for(&window)
        cdef bint fits
        if nbytes < RELEASE_GIL_BYTES:
            return convert_window(&window, &self.pattern, threads)
        with nogil:
            fits = convert_window(&window, &self.pattern, threads)
        return fits

    def try_window(self, buffer, int64_t start, bint packing):
        """As the function of that name."""
        cdef int64_t period = self.pattern.external
        cdef int64_t size = self.region.program.node.size // self.pattern.native * period
        cdef char *user
        cdef bint writable
        cdef Program program = whole(self.region, &user, &writable)
        cdef int64_t nbytes = fitting(program, user, writable, buffer, size - start, packing)
        if nbytes == 0 or start % period or nbytes % period:
            return 0
        return nbytes if self.move(<uintptr_t>cnp.PyArray_BYTES(buffer), start, nbytes, packing) else 0


# The next four calls are `module.Shortcuts`. They serve the common case without a Python frame.

def try_pack(message, out, stream):
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    if program is None:
        return None
    cdef cnp.npy_intp size = program.node.size
    if out is None:
        out = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    elif not (is_packed(out) and cnp.PyArray_ISWRITEABLE(out) and cnp.PyArray_NBYTES(out) >= size):
        return None
    cdef char *packed = cnp.PyArray_BYTES(out)
    if not program.apart(user, packed, size):
        return None
    program.run(user, packed, 0, size, True)

    if cnp.PyArray_TYPE(out) == cnp.NPY_UINT8 and cnp.PyArray_NDIM(out) == 1:
        if cnp.PyArray_NBYTES(out) == size:
            return out
    view = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, packed)
    cnp.set_array_base(view, out)
    return view


def try_unpack(packed, message, stream):
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    if program is None or not writable or program.doubles_up or not is_packed(packed):
        return False
    if cnp.PyArray_NBYTES(packed) != program.node.size:
        return False
    if not program.apart(user, cnp.PyArray_BYTES(packed), program.node.size):
        return False
    program.run(user, cnp.PyArray_BYTES(packed), 0, program.node.size, False)
    return True


def try_window(message, buffer, int64_t start, bint packing, stream):
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    if program is None:
        return 0
    cdef int64_t nbytes = fitting(program, user, writable, buffer, program.node.size - start, packing)
    if nbytes:
        program.run(user, cnp.PyArray_BYTES(buffer), start, start + nbytes, packing)
    return nbytes


cdef int64_t fitting(Program program, char *user, bint writable, buffer, int64_t most, bint packing):
    """The length of the fragment in `buffer`, or 0 to decline."""
    if program is None or not is_packed(buffer):
        return 0
    if not (cnp.PyArray_ISWRITEABLE(buffer) if packing else writable and not program.doubles_up):
        return 0
    cdef int64_t nbytes = min(cnp.PyArray_NBYTES(buffer), most)
    return nbytes if program.apart(user, cnp.PyArray_BYTES(buffer), nbytes) else 0


def try_stage(message, packing, pinned):
    return None


def takes(message, bint packing):
    """Whether the calls above would move `message`, given a fit buffer."""
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    return program is not None and (packing or writable and not program.doubles_up)


cdef bint has_a_common_type(array) noexcept:
    """Whether it is a plain array, of a dtype and a size that any MPI takes."""
    if not (cnp.PyArray_CheckExact(array) and holds_numbers(array)):
        return False
    if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT16 or cnp.PyArray_ISBYTESWAPPED(array):
        return False
    return cnp.PyArray_NBYTES(array) <= 0x7fffffff


cpdef bint is_dense(message, datatype_class) noexcept:
    """See `standin.is_dense`."""
    if type(message) is list or type(message) is tuple:
        if len(message) < 2 or type(message[-1]) is not datatype_class:
            return False
        message = message[0]
    if not has_a_common_type(message):
        return False
    return cnp.PyArray_IS_C_CONTIGUOUS(message) and cnp.PyArray_ISALIGNED(message)


def at_once(message, bint packing, datatype_class):
    """See `standin.at_once`."""
    if is_dense(message, datatype_class):
        return message
    if not has_a_common_type(message):
        return None
    cdef cnp.npy_intp count = cnp.PyArray_SIZE(message)
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    if program is None or program.node.size > UNPOOLED_BYTES:
        return None
    if not (packing or writable and not program.doubles_up):
        return None
    buffer = cnp.PyArray_EMPTY(1, &count, cnp.PyArray_TYPE(message), 0)
    if packing:
        program.run(user, cnp.PyArray_BYTES(buffer), 0, program.node.size, True)
    return buffer


def address_of(cnp.ndarray array not None):
    return <uintptr_t>cnp.PyArray_BYTES(array)


cdef Program whole(message, char **user, bint *writable):
    cdef const char *forced = getenv("CONVERTOR_MEMCPY")
    if (forced and forced[0]) or "host" not in unrivalled:
        return None
    if type(message) is Shortcut:
        user[0], writable[0] = (<Shortcut>message).user, (<Shortcut>message).writable
        return (<Shortcut>message).program
    if not holds_numbers(message) or cnp.PyDataType_HASFIELDS(message.dtype):
        return None
    user[0], writable[0] = cnp.PyArray_BYTES(message), cnp.PyArray_ISWRITEABLE(message)
    return program_of(message)


cdef dict views = {}


cdef Program program_of(array):
    """The program for an array's elements, found without building its shape and strides."""
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef cnp.npy_intp numbers[2 * MOST_AXES + 1]
    for axis in range(rank):
        numbers[2 * axis] = cnp.PyArray_DIM(array, axis)
        numbers[2 * axis + 1] = cnp.PyArray_STRIDE(array, axis)
    numbers[2 * rank] = cnp.PyArray_ITEMSIZE(array)
    key = (<char *>numbers)[:(2 * rank + 1) * sizeof(cnp.npy_intp)]
    program = views.get(key)
    if program is None:
        if len(views) >= MOST_VIEWS:
            views.clear()
        layout = strided_bytes(array.shape, array.strides, array.itemsize)
        program = views[key] = layout.compiled(Program)
    return program


cdef bint holds_numbers(array) noexcept:
    return cnp.PyArray_Check(array) and cnp.PyArray_ISNUMBER(array)


cdef bint is_packed(array) noexcept:
    return holds_numbers(array) and cnp.PyArray_IS_C_CONTIGUOUS(array)


include "queue.pxi"
