from libc.stdint cimport uintptr_t


cpdef uintptr_t handle(stream, device) except? 2
cdef set follow(list pointers, uintptr_t stream, uintptr_t current, device)
cdef finish(
    list pointers, set producers, list memory, uintptr_t stream, bint watched, bint blocking
)
cpdef bint is_capturing(uintptr_t stream) except -1
