# Moves a few rows of an array by their numbers, with no object made for them.

cdef enum:
    ROWS_AT_ONCE = 512  # whose table is on the stack


cdef move_listed(const RowMove *move):
    cdef Program entry = <Program>move.entry
    cdef Tree row = tree_of(entry) if entry.contiguous else entry.layout.compiled(compile_child)
    cdef int64_t table[ROWS_AT_ONCE]
    cdef int64_t i, first, lowest, highest, done = 0
    cdef Fragment fragment
    cdef Node node
    while done < move.count:
        memset(&node, 0, sizeof(Node))
        node.count = move.count - done
        if move.rows == NULL:
            node.kind = RUN if entry.contiguous and move.stride == entry.size else REPEAT
            node.stride = move.stride
            first = 0
            lowest = min(0, (node.count - 1) * move.stride)
            highest = max(0, (node.count - 1) * move.stride)
        else:
            node.kind = TABLE
            node.count = min(node.count, <int64_t>ROWS_AT_ONCE)
            node.displacements = table
            first = move.rows[done] * move.stride
            lowest = highest = 0
            for i in range(node.count):
                table[i] = move.rows[done + i] * move.stride - first
                lowest = min(lowest, table[i])
                highest = max(highest, table[i])
        node.child = &row.node
        node.size = node.count * entry.size
        node.low = lowest + entry.low
        node.high = highest + entry.high
        fragment = Fragment(
            &node, <char *>(move.first + first), <char *>(move.packed + done * entry.size), 0,
            node.size, move.packing,
        )
        done += node.count
        study_node(&node)
        move_fragment(&fragment, 1)
