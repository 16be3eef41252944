# Copies between two layouts, with arithmetic: as instructions, in fragments, and at once.

from ...moves.instructions cimport FINISHED, Fragments, Instruction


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


cdef extern from "pool.h" nogil:
    ctypedef void (*Task)(const void *job, int64_t index) noexcept

    void run_tasks(Task task, const void *job, int64_t count, int threads)


include "shapes.pxi"
include "records.pxi"

cdef enum:
    SHARES = 8  # of some records, for each thread


cdef inline void run_record(const Record *record, Loops *loops, Step step) noexcept nogil:
    """Its place is written into the `loops`, so threads need copies of those."""
    cdef int64_t to = step.address(&record.to), source = step.address(&record.source)
    if loops.box.loop == NULL:
        loops.copy.to = <char *>to
        loops.copy.source = <char *>source
        copy_layouts(&loops.copy, loops.threads)
        return
    if loops.box.rows.has_twin:
        loops.box.rows.to_twin = step.address(&record.to_twin) - to
        loops.box.rows.from_twin = step.address(&record.source_twin) - source
    copy_box(&loops.box, <char *>to, <char *>source, loops.threads)


cdef struct SharedRecords:
    const Record *records
    int64_t count, shares
    PyObject *step


cdef inline bint is_shared(const Record *record) noexcept nogil:
    """Whether it may run beside others: it needs neither their threads nor their bounce buffer."""
    return record.loops.threads == 1 and record.loops.copy.bounce == NULL


@cython.cdivision(True)
cdef void run_share(const void *job, int64_t share) noexcept nogil:
    cdef const SharedRecords *shared = <const SharedRecords *>job
    cdef int64_t i, count = shared.count
    cdef Loops loops
    for i in range(count * share // shared.shares, count * (share + 1) // shared.shares):
        if is_shared(shared.records + i):
            loops = shared.records[i].loops[0]
            run_record(shared.records + i, &loops, <Step>shared.step)


@cython.final
cdef class HostCopies(Instruction):
    cdef Records records
    cdef int threads  # among which the records are shared that are too small for several

    def __init__(self, list copies):
        cdef Records records = Records(copies)
        cdef int64_t shared = 0
        cdef Record record
        for record in records.records[:records.count]:
            shared += record.loops.traffic * is_shared(&record)
        self.records = records
        self.threads = threads_among(threads_for_traffic(shared)) if records.is_free else 1
        self.nbytes = records.traffic
        pieces, nbytes, walks = records.pieces, records.nbytes, records.count
        self.text = f"copy {pieces} piece(s), {nbytes} bytes, in {walks} walk(s)"

    cdef int run(self, Step step) noexcept nogil:
        cdef const Record *records = self.records.records
        cdef Py_ssize_t i, count = self.records.count
        cdef SharedRecords shared
        if self.threads > 1:
            shared = SharedRecords(records, count, SHARES * self.threads, <PyObject *>step)
            run_tasks(run_share, &shared, shared.shares, self.threads)
        for i in range(count):
            if self.threads == 1 or not is_shared(records + i):
                run_record(records + i, records[i].loops, step)
        return FINISHED


@cython.final
cdef class HostFragments(Fragments):
    cdef Records records
    cdef bint packing
    cdef int64_t buffer  # the address of the packed sides' byte 0

    def __init__(self, list copies, bint packing, int64_t buffer):
        self.records = Records(copies, as_boxes=False)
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
        cdef bint is_long
        while number < last:
            middle = (number + last + 1) // 2
            if self.offset(middle) <= start:
                number = middle
            else:
                last = middle - 1
        while number < self.records.count and (offset := self.offset(number)) < stop:
            record = self.records.records + number
            copy = record.loops.copy
            copy.start = max(0, start - offset)
            copy.stop = min(copy.stop, stop - offset)
            copy.to = copy.source = packed + (offset - start)
            if self.packing:
                copy.source = <char *>step.address(&record.source)
                copy.is_contended = stop - start < COLD_BYTES
            else:
                copy.to = <char *>step.address(&record.to)
            if copy.start < copy.stop:
                is_long = copy.stop - copy.start >= COLD_BYTES
                copy_layouts(&copy, record.loops.threads if is_long else 1)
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


@lru_cache(maxsize=256)
def walk_between(Program target, Program source):
    """That of the box which copies one strided layout into another, if there is such a box."""
    cdef Loop loops[MOST_LOOPS]
    cdef Shape shape
    cdef Walk walk = Walk()
    cdef int count = read_loops(loops, target.layout, source.layout)
    if count < 0 or not target.layout.compiled(is_disjoint):
        return None
    if not find_shape(&shape, loops, count, 1, True, False):
        return None
    walk.loops.threads = walk.over_box(&shape, ALONE)
    return walk


cdef bint copy_as_box(Move move, Program source) except -1:
    """Carry out a whole copy in one pass, if its two layouts make a box."""
    if not (is_strided(move.program) and is_strided(source) and move.program.size == source.size):
        return False
    if move.nbytes < source.size:
        return False
    cdef Walk walk = walk_between(move.program, source)
    if walk is None:
        return False
    cdef char *to = <char *>move.user.address
    cdef char *origin = <char *>move.packed.address
    cdef int threads = threads_among(walk.loops.threads)
    if move.nbytes < RELEASE_GIL_BYTES:
        copy_box(&walk.loops.box, to, origin, threads)
    else:
        with nogil:
            copy_box(&walk.loops.box, to, origin, threads)
    return True


cdef inline bint is_strided(Program program) except -1:
    return type(program) is Program and tree_of(program).node.strided != NULL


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
