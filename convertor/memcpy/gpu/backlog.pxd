from libc.stdint cimport uintptr_t


cdef make_room(gpu, uintptr_t stream, int entries=*)
