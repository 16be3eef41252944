# Encodes the copies of a step as records. Boxes that share cache lines are walked together.

from cpython.object cimport PyObject
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from ...moves.instructions cimport Place, Step, place_of, zeroed

from functools import cache, lru_cache

from datatypes.axes import aligned, common_axes
from datatypes.folding import strided_bytes

from ..copies import BoxCopies, Copy as LayoutCopy, Side
from ..operations import computed_as

cdef enum:
    SMALL_TWINS = 256  # bytes (plans)
    ALONE = 0  # how a box is walked: by itself,
    TWINNED = 1  # with another of the same shape,
    JOINED = 2  # or with one whose runs continue its own
    ABSORBED = 3  # it is that other one

cdef object box_layout = lru_cache(maxsize=1024)(strided_bytes)


cdef struct Loops:  # all of a record that does not depend on where it lies
    Box box  # it has a loop, or else the record is the `copy`
    Copy copy
    Arithmetic arithmetic
    int threads
    int64_t traffic  # about how many bytes of cache lines it touches


cdef struct Record:
    Place to, source
    Place to_twin, source_twin
    Loops *loops


cdef struct Draft:  # a copy, before the boxes are paired
    Place places[2]  # by side
    PyObject *kind
    int64_t cluster
    int64_t turn  # among the copies of its cluster
    int how  # it is walked
    Draft *twin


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


@cython.final
@cython.no_gc
cdef class Walk:
    """The `Loops` of any number of records, with the trees of layouts that those point into."""

    cdef Loops loops
    cdef tuple trees

    cdef compute(self, arithmetic):
        cdef bytes factor
        if arithmetic is not None:
            dtype, operation, factor = arithmetic
            if operation is not None:
                self.loops.arithmetic.combine = loop_for(operation, dtype)
            if factor is not None:
                self.loops.arithmetic.scale = loop_for("scale", dtype)
                memcpy(self.loops.arithmetic.factor, <char *>factor, len(factor))

    cdef int64_t over_box(self, const Shape *shape, int how) noexcept:
        """Walk a box, and say how many threads that has work for."""
        cdef Box *box = &self.loops.box
        cdef Arithmetic *arithmetic = &self.loops.arithmetic
        cdef const Loop *rows = shape.loops + shape.count - 1
        cdef int64_t axis
        box.loop = arithmetic.scale if arithmetic.scale else arithmetic.combine
        box.rows.factor = arithmetic.factor
        box.rows.length = shape.length * (2 if how == JOINED else 1)
        box.rows.has_twin = how == TWINNED
        box.rows.count = rows.count
        box.rows.to_stride = rows.strides[<int>TARGET]
        box.rows.from_stride = rows.strides[<int>SOURCE]
        box.axes = shape.count - 1
        for axis in range(box.axes):
            box.counts[axis] = shape.loops[axis].count
            box.to_strides[axis] = shape.loops[axis].strides[<int>TARGET]
            box.from_strides[axis] = shape.loops[axis].strides[<int>SOURCE]
        cdef int64_t touched = max(box.rows.length, <int64_t>LINE) * (1 + box.rows.has_twin)
        self.loops.traffic = bytes_of(shape.loops, shape.count, touched)
        return study_box(box)

    cdef int64_t over_layouts(self, copy, Records records) except -1:
        """Walk any other copy, and say how many threads that has work for."""
        cdef Tree target = copy.target.layout.compiled(compile_tree)
        cdef Tree source = copy.source.layout.compiled(compile_tree)
        self.trees = target, source
        self.loops.copy = Copy(
            &target.node, &source.node, NULL, NULL, copy.start, copy.stop, &self.loops.arithmetic,
            NULL, False,
        )
        cdef bint has_run = target.node.kind == RUN or source.node.kind == RUN
        cdef bint bounces = self.loops.arithmetic.scale != NULL or not has_run
        if bounces and (target.node.has_tiles or source.node.has_tiles):
            records.bounce = records.bounce or scratch(None, BOUNCE_BYTES)
            self.loops.copy.bounce = <char *>records.bounce.address
        cdef double share = <double>(copy.stop - copy.start) / target.node.size
        cdef double traffic = share * max(target.node.traffic, source.node.traffic)
        self.loops.traffic = <int64_t>traffic
        return threads_for_traffic(traffic)


@cython.final
cdef class Kind:
    """The copies that differ only in where they lie: boxes of one shape, or one other `copy`."""

    cdef Shape shape
    cdef object copy
    cdef object arithmetic
    cdef bint is_free  # a box's target has no byte twice
    cdef Py_ssize_t number  # in the order in which the kinds came
    cdef Loops *loops[3]  # by how it is walked, once that has happened

    cdef bint has_no_byte_twice(self) except -1:
        return self.is_free if self.copy is None else self.copy.target.layout.compiled(is_disjoint)


@cython.final
cdef class Records:
    """Some `Copy`s and `BoxCopies`, encoded in an order that gives the same result.

    Without `as_boxes`, there is a record for each copy, which can be cut at any packed byte.
    """

    cdef Record *records
    cdef Py_ssize_t count
    cdef Py_ssize_t pieces  # the number of copies
    cdef int64_t nbytes
    cdef int64_t traffic  # of all their `Loops`
    cdef bint is_free  # they can run in any order
    cdef list walks
    cdef Pointer bounce  # if any has tiles between two layouts

    # These serve only while they are made.
    cdef Draft *drafts
    cdef list kinds
    cdef dict turns  # by cluster: how many copies it has had

    def __init__(self, list copies, bint as_boxes=True):
        cdef dict boxes = {}  # kinds, by arithmetic and then by shape
        self.walks, self.kinds, self.turns = [], [], {}
        count = sum([len(copy.shapes) if type(copy) is BoxCopies else 1 for copy in copies])
        self.drafts = <Draft *>zeroed(count, sizeof(Draft))
        for copy in copies:
            if type(copy) is BoxCopies:
                self.add_boxes(copy, boxes.setdefault(copy.arithmetic, {}))
            elif as_boxes:
                self.add_copy(copy, boxes.setdefault(copy.arithmetic, {}))
            else:
                self.add_layouts(copy)
        self.is_free = not self.turns
        self.encode(self.pieces - pair_drafts(self.drafts, self.pieces))
        PyMem_Free(self.drafts)
        self.drafts, self.kinds, self.turns = NULL, None, None

    def __dealloc__(self):
        PyMem_Free(self.records)
        PyMem_Free(self.drafts)

    cdef add_copy(self, copy, dict boxes):
        cdef Loop loops[MOST_LOOPS]
        cdef Kind kind = None
        target, source, _, _, arithmetic, cluster = copy
        cdef int count = read_loops(loops, target.layout, source.layout)
        if count < 0 or not copy.is_whole:
            return self.add_layouts(copy)
        is_free = target.layout.compiled(is_disjoint)
        if (kind := self.kind_of(loops, count, 1, is_free, arithmetic, boxes)) is None:
            return self.add_layouts(in_best_order(copy) if is_free else copy)
        self.add(kind, place_of(target), place_of(source), cluster)
        self.nbytes += copy.stop

    cdef add_boxes(self, copies, dict boxes):
        cdef Loop loops[MOST_LOOPS]
        cdef Cursor target = Cursor(copies, copies.target), source = Cursor(copies, copies.source)
        cdef int64_t itemsize = copies.itemsize, cluster = copies.cluster
        cdef Py_ssize_t row
        cdef Kind kind
        cdef int i
        arithmetic = copies.arithmetic
        for row in range(len(copies.shapes)):
            target.move_to(row)
            source.move_to(row)
            for i in range(target.rank):
                loops[i].count = target.shape[i]
                loops[i].strides[<int>TARGET] = target.strides[i]
                loops[i].strides[<int>SOURCE] = source.strides[i]
            kind = self.kind_of(loops, target.rank, itemsize, True, arithmetic, boxes)
            if kind is None:
                sides = target.side(), source.side()
                copy = LayoutCopy(*sides, 0, target.nbytes, arithmetic, cluster)
                self.add_layouts(in_best_order(copy))
            else:
                self.add(kind, target.place, source.place, cluster)
                self.nbytes += target.nbytes

    cdef add_layouts(self, copy):
        cdef Kind kind = self.new_kind(copy.arithmetic)
        kind.copy = copy
        self.add(kind, place_of(copy.target), place_of(copy.source), copy.cluster)
        self.nbytes += copy.stop - copy.start

    cdef Kind kind_of(
        self, Loop *loops, int count, int64_t length, bint is_free, arithmetic, dict boxes
    ):
        """That of a box, or None if the loops make none."""
        cdef Shape shape
        cdef Kind kind
        if not find_shape(&shape, loops, count, length, is_free, arithmetic is not None):
            return None
        key = (<char *>&shape)[: <char *>(shape.loops + shape.count) - <char *>&shape]
        if (kind := boxes.get(key)) is not None:
            kind.is_free &= is_free
            return kind
        if arithmetic is not None:
            has_two_loops = arithmetic.operation and arithmetic.factor
            if has_two_loops or shape.length % arithmetic.dtype.itemsize:  # or splits elements
                return None
        boxes[key] = kind = self.new_kind(arithmetic)
        kind.is_free = is_free
        kind.shape = shape
        return kind

    cdef Kind new_kind(self, arithmetic):
        cdef Kind kind = Kind.__new__(Kind)
        kind.arithmetic = arithmetic
        kind.number = len(self.kinds)
        self.kinds.append(kind)
        return kind

    cdef add(self, Kind kind, Place to, Place source, int64_t cluster):
        cdef Draft *draft = self.drafts + self.pieces
        self.pieces += 1
        draft.places[<int>TARGET] = to
        draft.places[<int>SOURCE] = source
        draft.kind = <PyObject *>kind
        draft.cluster = cluster
        if cluster:
            draft.turn = self.turns[cluster] = self.turns.get(cluster, 0) + 1

    cdef encode(self, Py_ssize_t count):
        cdef Record *record
        cdef Draft draft
        self.records = <Record *>zeroed(count, sizeof(Record))
        for draft in self.drafts[:self.pieces]:
            if draft.how == ABSORBED:
                continue
            record = self.records + self.count
            self.count += 1
            record.to = draft.places[<int>TARGET]
            record.source = draft.places[<int>SOURCE]
            if draft.how == TWINNED:
                record.to_twin = draft.twin.places[<int>TARGET]
                record.source_twin = draft.twin.places[<int>SOURCE]
            record.loops = self.loops_for(<Kind>draft.kind, draft.how)
            self.traffic += record.loops.traffic

    cdef Loops *loops_for(self, Kind kind, int how) except NULL:
        cdef int64_t useful
        cdef Walk walk
        if kind.loops[how] == NULL:
            self.walks.append(walk := Walk.__new__(Walk))
            walk.compute(kind.arithmetic)
            if kind.copy is None:
                useful = walk.over_box(&kind.shape, how)
            else:
                useful = walk.over_layouts(kind.copy, self)
            walk.loops.threads = threads_among(useful)
            if walk.loops.threads > 1 and not kind.has_no_byte_twice():
                walk.loops.threads = 1  # they would race
            kind.loops[how] = &walk.loops
        return kind.loops[how]


cdef int threads_among(int64_t useful) except 0:
    return min(useful, settings.threads()) if useful > 1 else 1


def axes_tuple(layout):
    return tuple(axes_of(layout) or ())


cdef object strided_pair = lru_cache(maxsize=1024)(common_axes)


cdef int read_loops(Loop *loops, target, source) except -2:
    """Write the loops over single bytes that pair two layouts, and count them; or return -1."""
    axes = strided_pair(target.compiled(axes_tuple), source.compiled(axes_tuple))
    if axes is None or len(axes) > MOST_LOOPS:
        return -1
    cdef int i
    for i, (count, strides) in enumerate(reversed(axes)):
        loops[i].count = count
        loops[i].strides[<int>TARGET], loops[i].strides[<int>SOURCE] = strides
    return len(axes)


cdef in_best_order(copy):
    """The same copy, whose target has no byte twice, in the order that suits memory best."""
    if copy.arithmetic is not None:
        return copy
    here, there = aligned(copy.target.layout, copy.source.layout)
    return copy._replace(target=copy.target.within(*here), source=copy.source.within(*there))


@cython.final
cdef class Cursor:
    """One side of some `BoxCopies`, at each of its boxes in turn."""

    cdef cnp.ndarray shapes, arrays, corners  # the last two are None on a packed side
    cdef int rank, leading  # how many axes there are, and along how many the boxes are cut
    cdef int order[MOST_LOOPS]
    cdef int64_t itemsize

    # Of the present box, with the axes in the packed order:
    cdef int64_t shape[MOST_LOOPS]
    cdef int64_t strides[MOST_LOOPS]
    cdef int64_t nbytes
    cdef Place place

    def __init__(self, copies, side):
        cdef int i
        self.shapes = copies.shapes
        self.itemsize = copies.itemsize
        self.rank = len(copies.order)
        self.leading = self.rank - len(copies.whole)
        for i, axis in enumerate(copies.order):
            self.order[i] = axis
            if axis >= self.leading:
                self.shape[i] = copies.whole[axis - self.leading]
        if type(side) is Side:
            self.place = place_of(side)
        else:
            self.arrays, self.corners = side

    cdef void move_to(self, Py_ssize_t row) noexcept:
        cdef const int64_t *shape = row_of(self.shapes, row)
        cdef int i
        self.place.address += self.nbytes
        self.nbytes = self.itemsize
        for i in reversed(range(self.rank)):
            if self.order[i] < self.leading:
                self.shape[i] = shape[self.order[i]]
            self.strides[i] = self.nbytes
            self.nbytes *= self.shape[i]
        if self.arrays is None:
            return
        cdef const int64_t *corner = row_of(self.corners, row)
        cdef const int64_t *array = row_of(self.arrays, corner[0])
        self.place = Place(array[1], 0, array[0])
        for i in range(self.rank):
            self.strides[i] = array[2 + self.order[i]]
        for i in range(self.leading):
            self.place.address += corner[1 + i] * array[2 + i]

    cdef side(self):
        shape = tuple([self.shape[i] for i in range(self.rank)])
        strides = tuple([self.strides[i] for i in range(self.rank)])
        layout, first = box_layout(shape, strides, self.itemsize), Pointer(None, self.place.address)
        return Side(layout, first, self.place.base, self.place.slot_stride)


cdef inline const int64_t *row_of(cnp.ndarray table, Py_ssize_t row) noexcept:
    return <const int64_t *>(cnp.PyArray_BYTES(table) + row * cnp.PyArray_STRIDE(table, 0))


cdef struct Candidate:  # a box that may be a twin. They are sorted by their keys.
    int64_t key[4]
    Draft *draft


cdef Py_ssize_t pair_drafts(Draft *drafts, Py_ssize_t count) except -1:
    """Pair the boxes of one kind that follow each other in an array, or else in their cluster.

    The result is the number of pairs.
    """
    cdef Candidate *boxes = <Candidate *>zeroed(count, sizeof(Candidate))
    cdef Py_ssize_t i, found = 0, pairs = 0
    cdef Draft *draft
    cdef Place *far
    cdef Kind kind
    for i in range(count):
        draft = drafts + i
        kind = <Kind>draft.kind
        if kind.copy is None and kind.shape.length <= STREAMED_RUN:
            far = draft.places + kind.shape.far
            boxes[found].key[:] = [far.base, kind.number, draft.cluster, draft.turn or far.address]
            boxes[found].draft = draft
            found += 1
    qsort(boxes, found, sizeof(Candidate), compare_candidates)
    for i in range(1, found):
        if boxes[i - 1].draft.how == ALONE:
            pairs += pair(boxes[i - 1].draft, boxes[i].draft)
    PyMem_Free(boxes)
    return pairs


cdef int compare_candidates(const void *one, const void *other) noexcept nogil:
    cdef int64_t *ours = (<Candidate *>one).key
    cdef int64_t *theirs = (<Candidate *>other).key
    cdef int i = 0
    while i < 3 and ours[i] == theirs[i]:
        i += 1
    return (ours[i] > theirs[i]) - (ours[i] < theirs[i])


cdef bint pair(Draft *one, Draft *other) noexcept:
    """Walk two boxes together if their runs adjoin or share their rows, and say whether they do.

    Small boxes gain wherever they lie, since to enter their loops takes as long as to run them.
    """
    cdef const Shape *shape = &(<Kind>one.kind).shape
    cdef Place *ours = one.places
    cdef Place *theirs = other.places
    cdef int far = shape.far
    if one.kind != other.kind or one.cluster != other.cluster or ours[far].base != theirs[far].base:
        return False
    if one.cluster and other.turn != one.turn + 1:
        return False
    cdef int64_t distance = theirs[<int>TARGET].address - ours[<int>TARGET].address
    if one.cluster and not targets_are_apart(shape, distance):
        return False
    cdef int64_t pitch = llabs(shape.loops[shape.count - 1].strides[far])
    cdef bint is_small = bytes_of(shape.loops, shape.count, shape.length) <= SMALL_TWINS
    if follows(theirs, ours, shape.length) and follows(theirs + 1, ours + 1, shape.length):
        one.how = JOINED
    elif is_small or llabs(theirs[far].address - ours[far].address) < pitch:
        one.how = TWINNED
    else:
        return False
    one.twin = other
    other.how = ABSORBED
    return True


cdef inline bint follows(const Place *place, const Place *before, int64_t distance) noexcept:
    cdef bint moves_alike = place.base == before.base and place.slot_stride == before.slot_stride
    return moves_alike and place.address == before.address + distance
