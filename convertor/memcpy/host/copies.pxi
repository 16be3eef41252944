# Copies between two layouts, with arithmetic: as instructions, in fragments, and at once.

from libc.string cimport memcpy

from ..instructions cimport FINISHED, Fragments, Instruction, Place, Step, place_of, zeroed

from functools import cache

from ..operations import computed_as
from . import boxes


cdef extern from "copies.h" nogil:
    ctypedef void RowLoop(char *to, const char *source, const void *rows) noexcept

    ctypedef struct Rows:
        int64_t count, length, to_stride, from_stride, to_twin, from_twin
        bint has_twin
        const void *factor

    ctypedef struct Arithmetic:
        RowLoop *scale
        RowLoop *combine
        char factor[16]

    ctypedef struct Box:
        RowLoop *loop
        Rows rows
        int64_t axes
        int64_t counts[4]
        int64_t to_strides[4]
        int64_t from_strides[4]

    ctypedef struct Copy:
        const Node *to_layout
        const Node *from_layout
        char *to
        char *source "from"
        int64_t start, stop
        const Arithmetic *arithmetic
        char *bounce
        bint is_contended

    enum: BOX_AXES, SMALL_TILE, STREAMED_RUN, COLD_BYTES, SHUFFLED_ITEMS

    RowLoop *row_loop(const char *name)
    int64_t study_box(Box *box)
    int64_t threads_for_traffic(double traffic)
    void copy_box(const Box *box, char *to, const char *source, int threads)
    void copy_layouts(const Copy *copy, int threads)


cdef object LIMITS = boxes.Limits(
    BOX_AXES, LINE, SHORT_ROW, SMALL_TILE, STREAMED_RUN, COLD_BYTES, SHUFFLED_ITEMS
)


cdef struct Record:  # one of boxes.py
    Place to, source
    Place to_twin, source_twin
    int threads
    Box box  # it has a loop, or else the record is the `copy`
    Copy copy
    Arithmetic arithmetic


@cache
def loop_name(operation, dtype):
    """The name in arithmetic.h of the loop for an operation, or for "scale"."""
    element = computed_as(operation, dtype)
    if element.name == "bfloat16":
        return f"{operation}_b2".encode()
    code = element.char if element.char in "gG" else f"{element.kind}{element.itemsize}"
    return f"{operation}_{code}".encode()


cdef RowLoop *loop_for(operation, dtype) except NULL:
    cdef RowLoop *loop = row_loop(loop_name(operation, dtype))
    if loop == NULL:
        raise TypeError(f"the host has no loop for {operation!r} on {dtype}")
    return loop


cdef class Records:
    """Some of boxes.py's records, encoded. They keep the trees of their layouts."""

    cdef Record *records
    cdef Py_ssize_t count
    cdef int64_t traffic  # about how many bytes of cache lines they touch
    cdef list trees
    cdef Pointer bounce  # if any has tiles between two layouts

    def __init__(self, list records):
        cdef Py_ssize_t i
        self.records = <Record *>zeroed(len(records), sizeof(Record))
        self.count = len(records)
        self.trees = []
        for i in range(self.count):
            self.fill(self.records + i, records[i])

    def __dealloc__(self):
        PyMem_Free(self.records)

    cdef fill(self, Record *record, given):
        cdef bytes factor
        copy, box, twin = given
        record.to = place_of(copy.target)
        record.source = place_of(copy.source)
        if copy.arithmetic is not None:
            dtype, operation, factor = copy.arithmetic
            if operation is not None:
                record.arithmetic.combine = loop_for(operation, dtype)
            if factor is not None:
                record.arithmetic.scale = loop_for("scale", dtype)
                memcpy(record.arithmetic.factor, <char *>factor, len(factor))
        if twin is not None:
            record.to_twin = place_of(twin.target)
            record.source_twin = place_of(twin.source)
            record.box.rows.has_twin = True
        cdef int64_t useful = self.walk(record, copy) if box is None else self.loop(record, box)
        record.threads = min(useful, settings.threads()) if useful > 1 else 1
        if record.threads > 1 and not copy.target.layout.compiled(is_disjoint):
            record.threads = 1  # they would race

    cdef int64_t loop(self, Record *record, given) except -1:
        """Encode a box, and say how many threads it has work for."""
        cdef Box *box = &record.box
        cdef int64_t runs, axis
        box.loop = record.arithmetic.scale if record.arithmetic.scale else record.arithmetic.combine
        box.rows.factor = record.arithmetic.factor
        box.rows.length = given.length
        cdef tuple loops = given.loops
        box.rows.count, box.rows.to_stride, box.rows.from_stride = loops[-1]
        box.axes = len(loops) - 1
        runs = box.rows.count * (1 + box.rows.has_twin)
        for axis in range(box.axes):
            box.counts[axis], box.to_strides[axis], box.from_strides[axis] = loops[axis]
            runs *= box.counts[axis]
        self.traffic += runs * max(box.rows.length, <int64_t>LINE)
        return study_box(box)

    cdef int64_t walk(self, Record *record, copy) except -1:
        """Encode any other copy, and say how many threads it has work for."""
        cdef Tree target = copy.target.layout.compiled(compile_tree)
        cdef Tree source = copy.source.layout.compiled(compile_tree)
        self.trees += target, source
        record.copy = Copy(
            &target.node, &source.node, NULL, NULL, copy.start, copy.stop, &record.arithmetic,
            NULL, False,
        )
        cdef bint has_run = target.node.kind == RUN or source.node.kind == RUN
        cdef bint bounces = record.arithmetic.scale != NULL or not has_run
        if bounces and (target.node.has_tiles or source.node.has_tiles):
            self.bounce = self.bounce or scratch(None, BOUNCE_BYTES)
            record.copy.bounce = <char *>self.bounce.address
        cdef double share = <double>(record.copy.stop - record.copy.start) / target.node.size
        cdef double traffic = share * max(target.node.traffic, source.node.traffic)
        self.traffic += <int64_t>traffic
        return threads_for_traffic(traffic)


cdef inline void run_record(Record *record, Step step) noexcept nogil:
    cdef int64_t to = step.address(&record.to), source = step.address(&record.source)
    if record.box.loop == NULL:
        record.copy.to = <char *>to
        record.copy.source = <char *>source
        copy_layouts(&record.copy, record.threads)
        return
    if record.box.rows.has_twin:
        record.box.rows.to_twin = step.address(&record.to_twin) - to
        record.box.rows.from_twin = step.address(&record.source_twin) - source
    copy_box(&record.box, <char *>to, <char *>source, record.threads)


@cython.final
cdef class HostCopies(Instruction):
    cdef Records records

    def __init__(self, list copies):
        self.records = Records(boxes.records(copies, LIMITS))
        self.nbytes = self.records.traffic
        nbytes = sum([copy.stop - copy.start for copy in copies])
        self.text = f"copy {len(copies)} piece(s), {nbytes} bytes, in {self.records.count} walk(s)"

    cdef int run(self, Step step) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.records.count):
            run_record(self.records.records + i, step)
        return FINISHED


@cython.final
cdef class HostFragments(Fragments):
    cdef Records records
    cdef bint packing
    cdef int64_t buffer  # the address of the packed sides' byte 0

    def __init__(self, list copies, bint packing, int64_t buffer):
        self.records = Records([boxes.Record(copy, None) for copy in copies])
        self.packing = packing
        self.buffer = buffer

    cdef inline int64_t offset(self, Py_ssize_t number) noexcept nogil:
        """Where a copy's packed side begins in the buffer."""
        cdef Record *record = self.records.records + number
        return (record.to.address if self.packing else record.source.address) - self.buffer

    cdef void move(self, Step step, int64_t start, int64_t stop, char *packed) noexcept nogil:
        cdef Py_ssize_t number = 0, last = self.records.count - 1, middle
        cdef Record *record
        cdef Copy copy
        cdef int64_t offset
        while number < last:
            middle = (number + last + 1) // 2
            if self.offset(middle) <= start:
                number = middle
            else:
                last = middle - 1
        while number < self.records.count and (offset := self.offset(number)) < stop:
            record = self.records.records + number
            copy = record.copy
            copy.start = max(0, start - offset)
            copy.stop = min(copy.stop, stop - offset)
            copy.to = copy.source = packed + (offset - start)
            if self.packing:
                copy.source = <char *>step.address(&record.source)
                copy.is_contended = stop - start < COLD_BYTES
            else:
                copy.to = <char *>step.address(&record.to)
            if copy.start < copy.stop:
                copy_layouts(&copy, record.threads if copy.stop - copy.start >= COLD_BYTES else 1)
            number += 1


def moves_in_fragments(copy):
    """Whether a pack or an unpack can be cut at any multiple of 16 bytes, and at no cost.

    Tiles need many rows at once. Short runs gain more from sharing their cache lines with a twin.
    """
    cdef Tree target = copy.target.layout.compiled(compile_tree)
    cdef Tree source = copy.source.layout.compiled(compile_tree)
    if copy.arithmetic is not None and 16 % copy.arithmetic.dtype.itemsize:
        return False
    if target.node.has_tiles or source.node.has_tiles:
        return False
    return not (target.node.scattered or source.node.scattered) or target.node.size >= STREAM_BYTES


def copy_now(copy):
    """Carry out a copy whose sides stay where they are."""
    HostCopies([copy])(Step(0))


cpdef combine(Move move, operation, dtype):
    """Carry out an unpack that combines whole elements of one type with those in place."""
    cdef Arithmetic arithmetic
    arithmetic.scale = NULL
    arithmetic.combine = loop_for(operation, dtype)
    cdef Tree target = tree_of(move.program)
    cdef Node source
    source.kind = RUN
    cdef Copy copy = Copy(
        &target.node, &source, <char *>move.user.address, <char *>move.packed.address - move.start,
        move.start, move.start + move.nbytes, &arithmetic, NULL, False,
    )
    if move.nbytes < RELEASE_GIL_BYTES:
        copy_layouts(&copy, 1)
    else:
        with nogil:
            copy_layouts(&copy, 1)
