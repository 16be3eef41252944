from libc.stdint cimport uintptr_t

from ...memory.pointer cimport Pointer


cdef enum:
    LEGACY = 1  # the default stream's handle where 0 is forbidden
    PER_THREAD = 2


cpdef uintptr_t handle(stream, device) except? 2
cdef keep(given, Pointer pointer, device)
cdef set producers_of(list pointers, given, uintptr_t stream, uintptr_t current, device)
cdef uintptr_t follow(gpu, set producers, uintptr_t stream) except? 2
cdef finish(
    gpu, list pointers, set producers, list memory, uintptr_t stream, bint watched, bint blocking
)
cpdef bint is_capturing(uintptr_t stream) except -1
