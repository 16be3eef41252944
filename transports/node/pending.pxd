cdef class Work:
    cdef public bint delivers  # it puts received bytes in place, which the program may expect
    cdef public bint is_local  # it calls no MPI
    cdef double deadline  # of `monotonic`, until which a wait stays in MPI for its sake

    cpdef bint advance(self) except -1


cpdef add(Work work)
cpdef add_call(call)
cpdef sweep(bint thorough=*, bint informed=*)
cpdef progress(bint informed)
cdef linger()
cpdef bint has_ended() noexcept
