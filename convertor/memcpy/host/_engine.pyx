# cython: language_level=3, binding=False, auto_pickle=False
"""The host engine's Python face, and the short way to it for whole messages."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport getenv

from datatypes.folding import strided_bytes
from datatypes.layout import Ragged, Repeat, Run, Table

cnp.import_array()


cdef extern from "engine.h" nogil:
    ctypedef enum Kind:
        RUN, REPEAT, TABLE, RAGGED, SEQUENCE

    ctypedef struct Node:
        Kind kind
        int64_t size, count, stride
        const int64_t *displacements
        const int64_t *starts
        const Node *child
        const Node **children

    ctypedef struct Window:
        const Node *layout
        char *user
        char *packed
        int64_t start, stop
        bint packing

    void move_window(const Window *window)


cdef enum:
    # A smaller copy takes less time than handing the GIL over and getting it back.
    RELEASE_GIL_BYTES = 16 << 10


cdef class Program:
    """A layout as C nodes."""

    cdef Node node
    cdef list parts  # what the node points into
    cdef int64_t low, high
    cdef bint doubles_up

    def __cinit__(self, layout):
        self.parts = []
        self.node.size = layout.size
        self.low, self.high, _, self.doubles_up = layout.reach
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

    def __dealloc__(self):
        PyMem_Free(self.node.children)

    cdef const Node *link(self, layout) except NULL:
        cdef Program child = layout.compiled(Program)
        self.parts.append(child)
        return &child.node

    cdef const int64_t *table(self, const int64_t[::1] values) except NULL:
        self.parts.append(values.base)
        return &values[0]

    def move(self, uintptr_t user, uintptr_t packed, int64_t start, int64_t nbytes, bint packing):
        """Move a window that the caller has checked."""
        self.run(<char *>user, <char *>packed, start, start + nbytes, packing)

    cdef void run(self, char *user, char *packed, int64_t start, int64_t stop, bint packing) noexcept:
        cdef Window window = Window(&self.node, user, packed, start, stop, packing)
        if stop - start < RELEASE_GIL_BYTES:
            move_window(&window)
        else:
            with nogil:
                move_window(&window)

    cdef bint apart(self, char *user, char *packed) noexcept:
        return packed + self.node.size <= user + self.low or user + self.high <= packed


cdef class Shortcut:
    """A checked region of host memory, ready for `try_pack` and `try_unpack`."""

    cdef Program program
    cdef char *user
    cdef bint writable

    def __cinit__(self, layout, uintptr_t user, bint writable):
        self.program, self.user, self.writable = layout.compiled(Program), <char *>user, writable


# The two calls below serve the common case without a Python frame. They decline everything else,
# mistakes included, and leave it to the general way, which holds all the error messages.

def try_pack(message, out):
    """The packed bytes of a Shortcut or an array, or None if it declines."""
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
    if not program.apart(user, packed):
        return None
    program.run(user, packed, 0, size, True)

    if cnp.PyArray_TYPE(out) == cnp.NPY_UINT8 and cnp.PyArray_NDIM(out) == 1:
        if cnp.PyArray_NBYTES(out) == size:
            return out
    view = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_UINT8, packed)
    cnp.set_array_base(view, out)
    return view


def try_unpack(packed, message):
    """Unpack into a Shortcut or an array. False if it declines."""
    cdef char *user
    cdef bint writable
    cdef Program program = whole(message, &user, &writable)
    if program is None or not writable or program.doubles_up or not is_packed(packed):
        return False
    if cnp.PyArray_NBYTES(packed) != program.node.size:
        return False
    if not program.apart(user, cnp.PyArray_BYTES(packed)):
        return False
    program.run(user, cnp.PyArray_BYTES(packed), 0, program.node.size, False)
    return True


cdef Program whole(message, char **user, bint *writable):
    if getenv("CONVERTOR_MEMCPY"):
        return None
    if type(message) is Shortcut:
        user[0], writable[0] = (<Shortcut>message).user, (<Shortcut>message).writable
        return (<Shortcut>message).program
    if not holds_numbers(message):
        return None
    user[0], writable[0] = cnp.PyArray_BYTES(message), cnp.PyArray_ISWRITEABLE(message)
    array = <object>message
    return strided_bytes(array.shape, array.strides, array.itemsize).compiled(Program)


cdef bint holds_numbers(array) noexcept:
    return cnp.PyArray_Check(array) and cnp.PyArray_ISNUMBER(array)


cdef bint is_packed(array) noexcept:
    return holds_numbers(array) and cnp.PyArray_IS_C_CONTIGUOUS(array)
