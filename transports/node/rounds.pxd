cdef allreduce_min(comm, bytearray numbers)
