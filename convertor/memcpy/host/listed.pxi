# Moves rows of an array by their numbers, with no object and no table in memory made for them.

from libc.string cimport memcpy

cdef enum:
    ROWS_AT_ONCE = 2048  # whose table is on the stack
    LONG_RUN = 16  # consecutive rows that are worth a call of memcpy (particles)


cdef struct ListedRows:
    RowMove move
    const Node *row
    int64_t traffic  # of the whole move, which decides whether each share of it prefetches


cdef move_listed(const RowMove *move):
    cdef Program entry = <Program>move.entry
    cdef Tree row = tree_of(entry) if entry.contiguous else entry.layout.compiled(compile_child)
    cdef ListedRows listed = ListedRows(move[0], &row.node, move.count * row.node.traffic)
    cdef int64_t share, shares = 1 if move.rows == NULL else (move.count - 1) // ROWS_AT_ONCE + 1
    cdef int threads = threads_among(threads_for_traffic(listed.traffic))
    if move.count * entry.size < RELEASE_GIL_BYTES:
        for share in range(shares):
            move_share_of_rows(&listed, share)
        return
    with nogil:
        if move.rows == NULL:
            move_first_rows(&listed, threads)
        elif threads > 1 and not move.may_repeat:
            run_tasks(move_share_of_rows, &listed, shares, threads)
        else:
            for share in range(shares):
                move_share_of_rows(&listed, share)


cdef void move_first_rows(const ListedRows *listed, int threads) noexcept nogil:
    cdef const RowMove *move = &listed.move
    cdef Node node = node_over(listed.row, REPEAT, move.count)
    if is_dense(listed):
        node.kind = RUN
    node.stride = move.stride
    node.low += min(0, (move.count - 1) * move.stride)
    node.high += max(0, (move.count - 1) * move.stride)
    study_node(&node)
    cdef Fragment fragment = Fragment(
        &node, <char *>move.first, <char *>move.packed, 0, node.size, move.packing
    )
    move_fragment(&fragment, threads)


cdef void move_share_of_rows(const void *job, int64_t share) noexcept nogil:
    cdef const ListedRows *listed = <const ListedRows *>job
    cdef const RowMove *move = &listed.move
    if move.rows == NULL:
        move_first_rows(listed, 1)
        return
    cdef int64_t i, start = share * ROWS_AT_ONCE, stride = move.stride
    cdef const int64_t *rows = move.rows + start
    cdef int64_t table[ROWS_AT_ONCE]
    cdef Node node = node_over(listed.row, TABLE, min(move.count - start, <int64_t>ROWS_AT_ONCE))
    cdef char *packed = <char *>move.packed + start * listed.row.size
    cdef int64_t span = rows[node.count - 1] - rows[0]
    if is_dense(listed) and 0 <= span < node.count + node.count // LONG_RUN:
        move_runs_of_rows(move, rows, node.count, packed)
        return
    for i in range(node.count):
        table[i] = rows[i] * stride
    node.displacements = table
    study_node(&node)
    node.traffic = listed.traffic
    cdef Fragment fragment = Fragment(&node, <char *>move.first, packed, 0, node.size, move.packing)
    move_fragment(&fragment, 1)


cdef void move_runs_of_rows(
    const RowMove *move, const int64_t *rows, int64_t count, char *packed
) noexcept nogil:
    """A copy for each run of consecutive rows, in an array that `is_dense`."""
    cdef int64_t end, start = 0
    cdef char *user
    while start < count:
        end = start + 1
        while end < count and rows[end] == rows[end - 1] + 1:
            end += 1
        user = <char *>move.first + rows[start] * move.stride
        if move.packing:
            memcpy(packed + start * move.stride, user, (end - start) * move.stride)
        else:
            memcpy(user, packed + start * move.stride, (end - start) * move.stride)
        start = end


cdef inline bint is_dense(const ListedRows *listed) noexcept nogil:
    return listed.row.kind == RUN and listed.move.stride == listed.row.size


cdef inline Node node_over(const Node *row, NodeKind kind, int64_t count) noexcept nogil:
    """One that spans only its first row, and is not studied yet."""
    cdef Node node
    memset(&node, 0, sizeof(Node))
    node.kind = kind
    node.child = row
    node.count = count
    node.size = count * row.size
    node.low = row.low
    node.high = row.high
    return node
