# Chooses the loops of a copy whose two sides are strided, and says whether two such targets meet.

from libc.stdlib cimport llabs
from libc.string cimport memset

cdef enum:
    TARGET, SOURCE  # the sides of a copy
    MOST_LOOPS = 128  # of a copy that is looked at. An array has at most half as many axes.


cdef struct Loop:
    int64_t count
    int64_t strides[2]  # by side


cdef struct Shape:  # the loops of a box, around its runs
    int64_t length  # of a run
    int64_t far  # the side that is spread over more memory
    int64_t count  # of the loops, which is at least 1
    Loop loops[5]  # the outermost first: those of the BOX_AXES, and that of the rows


cdef bint find_shape(
    Shape *shape, Loop *loops, int count, int64_t length, bint is_free, bint computes
) noexcept:
    """Make a box of some loops around runs of `length`, in any order if that `is_free`.

    The loops are changed. False leaves the copy to the walker of layouts.
    """
    cdef int i
    count = fold(loops, count, &length)
    cdef bint is_packed = is_one_run(loops, count, length, TARGET)
    is_packed |= is_one_run(loops, count, length, SOURCE)
    memset(shape, 0, sizeof(Shape))
    shape.far = SOURCE if span(loops, count, SOURCE) > span(loops, count, TARGET) else TARGET
    if is_free:
        sort_loops(loops, count, shape.far)
        count = fold(loops, count, &length)
    if count == 0:
        loops[0].count = count = 1
        loops[0].strides[<int>TARGET] = loops[0].strides[<int>SOURCE] = length
    if count > 1 + BOX_AXES or (not computes and walker_is_faster(loops, count, length, is_packed)):
        return False
    cdef Loop *rows = loops + count - 1
    cdef bint has_short_rows = length < STREAMED_RUN and rows.count < SHORT_ROW
    if is_free and has_short_rows and count > 1 and rows[-1].count > rows.count:
        rows[-1], rows[0] = rows[0], rows[-1]
    shape.length = length
    shape.count = count
    for i in range(count):
        shape.loops[i] = loops[i]
    return True


cdef int fold(Loop *loops, int count, int64_t *length) noexcept:
    """Join the loops that continue each other or the run, and say how many are left."""
    cdef int i, kept = 0
    for i in range(count):
        if loops[i].count == 1:
            continue
        if kept and continues(loops + kept - 1, loops + i):
            kept -= 1
            loops[i].count *= loops[kept].count
        loops[kept] = loops[i]
        kept += 1
    if kept and loops[kept - 1].strides[0] == loops[kept - 1].strides[1] == length[0]:
        kept -= 1
        length[0] *= loops[kept].count
    return kept


cdef inline bint continues(const Loop *outer, const Loop *inner) noexcept:
    return (
        outer.strides[0] == inner.count * inner.strides[0]
        and outer.strides[1] == inner.count * inner.strides[1]
    )


cdef bint is_one_run(const Loop *loops, int count, int64_t length, int side) noexcept:
    cdef int i
    for i in reversed(range(count)):
        if loops[i].strides[side] != length:
            return False
        length *= loops[i].count
    return True


cdef int64_t span(const Loop *loops, int count, int side) noexcept:
    """The distance between a side's lowest run and its highest."""
    cdef int64_t total = 0
    cdef int i
    for i in range(count):
        total += (loops[i].count - 1) * llabs(loops[i].strides[side])
    return total


cdef int64_t bytes_of(const Loop *loops, int count, int64_t length) noexcept:
    cdef int i
    for i in range(count):
        length *= loops[i].count
    return length


cdef void sort_loops(Loop *loops, int count, int side) noexcept:
    """By one side's strides, the longest first."""
    cdef int i, j
    for i in range(1, count):
        for j in range(i, 0, -1):
            if llabs(loops[j - 1].strides[side]) >= llabs(loops[j].strides[side]):
                break
            loops[j - 1], loops[j] = loops[j], loops[j - 1]


cdef bint walker_is_faster(const Loop *loops, int count, int64_t length, bint is_packed) noexcept:
    """It has tiles for a transposition, shuffles for tiny strides, and prefetches long runs."""
    cdef int64_t nbytes = bytes_of(loops, count, length)
    cdef const Loop *rows = loops + count - 1
    cdef bint is_transposed = False
    cdef int i, side
    if length > LINE:
        return is_packed and nbytes >= COLD_BYTES
    cdef int64_t pitch = max(llabs(rows.strides[0]), llabs(rows.strides[1]))
    if is_packed and length <= 4 and pitch <= LINE // 4:
        return rows.count >= SHUFFLED_ITEMS
    for i in range(count):
        for side in range(2):
            is_transposed |= llabs(rows.strides[side]) > llabs(loops[i].strides[side])
    return is_transposed and nbytes > SMALL_TILE * length


cdef bint targets_are_apart(const Shape *shape, int64_t distance) noexcept:
    """True only if two targets of one shape at some distance share no byte.

    Boxes of one array lie apart along some axis, which shows modulo the stride of another.
    """
    cdef int64_t modulus, extent, stride
    cdef int i, j
    if llabs(distance) >= shape.length + span(shape.loops, shape.count, TARGET):
        return True
    for i in range(shape.count):
        modulus = llabs(shape.loops[i].strides[<int>TARGET]) or 1
        extent = shape.length
        for j in range(shape.count):
            stride = llabs(shape.loops[j].strides[<int>TARGET])
            if stride % modulus:
                extent += (shape.loops[j].count - 1) * stride
        if extent <= llabs(distance) % modulus <= modulus - extent:
            return True
    return False
