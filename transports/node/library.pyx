"""Some functions of the MPI library that mpi4py has loaded, for code that runs without the GIL."""

import ctypes

from mpi4py import MPI

extension = ctypes.CDLL(MPI.__file__)  # whose symbols include those of the libraries that it needs


cdef void *function(name) except NULL:
    return <void *><uintptr_t>ctypes.cast(extension[f"MPI_{name}"], ctypes.c_void_p).value


mpi.Comm_rank = <int (*)(Handle, int *) noexcept nogil>function("Comm_rank")
mpi.Iprobe = <int (*)(int, int, Handle, int *, Status *) noexcept nogil>function("Iprobe")
mpi.Isend = <Post>function("Isend")
mpi.Irecv = <Post>function("Irecv")
mpi.Test = <int (*)(void *, int *, Status *) noexcept nogil>function("Test")
mpi.Alltoall = <ToAll>function("Alltoall")
mpi.BYTE = MPI.BYTE.handle
