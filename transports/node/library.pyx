"""Some functions of the MPI library that mpi4py has loaded, for code that runs without the GIL."""

import ctypes

from mpi4py import MPI

# As the linker looks for mpi4py's: first in the program, where a profiler may have been preloaded,
# and then in the libraries that mpi4py needs.
cdef object program = ctypes.CDLL(None), extension = ctypes.CDLL(MPI.__file__)


cdef void *function(name) except NULL:
    found = getattr(program, f"MPI_{name}", None) or extension[f"MPI_{name}"]
    return <void *><uintptr_t>ctypes.cast(found, ctypes.c_void_p).value


mpi.Comm_rank = <int (*)(Handle, int *) noexcept nogil>function("Comm_rank")
mpi.Comm_size = <int (*)(Handle, int *) noexcept nogil>function("Comm_size")
mpi.Iprobe = <int (*)(int, int, Handle, int *, Status *) noexcept nogil>function("Iprobe")
mpi.Isend = <Post>function("Isend")
mpi.Irecv = <Post>function("Irecv")
mpi.Test = <int (*)(void *, int *, Status *) noexcept nogil>function("Test")
mpi.Testany = <int (*)(int, void *, int *, int *, Status *) noexcept nogil>function("Testany")
mpi.Wait = <int (*)(void *, Status *) noexcept nogil>function("Wait")
mpi.Get_elements_x = <int (*)(Status *, Handle, int64_t *) noexcept nogil>function("Get_elements_x")
mpi.Alltoall = <ToAll>function("Alltoall")
mpi.BYTE = MPI.BYTE.handle
