from libc.stdint cimport int32_t, int64_t, uint32_t


cdef extern from "flags.h" nogil:
    uint32_t acquire(const uint32_t *flag)
    void release(uint32_t *flag, uint32_t value)
    void add_to(uint32_t *count, int32_t amount)
    bint claim(uint32_t *flag)


cdef void probe() noexcept nogil
cdef void spin(int64_t *polls) noexcept nogil
cpdef move_mpi()
cpdef yield_core()
cdef relax(int64_t *polls)
cdef pause(int64_t *polls)
cdef pause_long()
