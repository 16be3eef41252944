from libc.stdint cimport uintptr_t


cdef enqueue(gpu, list moves, uintptr_t stream, list memory)
cdef bint enqueue_copies(gpu, list moves, uintptr_t stream) except -1
