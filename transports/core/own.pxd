cpdef bint is_mpi4pys(message, order) except -1
