from libc.stdint cimport int64_t, uintptr_t


cdef enqueue(gpu, list moves, uintptr_t stream, list memory)
cdef bint enqueue_copies(gpu, list moves, uintptr_t stream) except -1
cpdef launch(job, int64_t user, int64_t packed, bint packing, uintptr_t stream)
