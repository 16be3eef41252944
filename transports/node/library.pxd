from libc.stdint cimport int64_t, uintptr_t

# A handle is an int in MPICH and a pointer in Open MPI. Either travels in one register.
ctypedef uintptr_t Handle


cdef struct Status:  # room for that of any MPI
    int64_t words[8]


ctypedef int (*Post)(
    void *buffer, int count, Handle datatype, int rank, int tag, Handle comm, void *request
) noexcept nogil
ctypedef int (*ToAll)(
    const void *sent, int count, Handle datatype, void *received, int, Handle, Handle comm
) noexcept nogil


cdef struct Library:
    int (*Comm_rank)(Handle comm, int *rank) noexcept nogil
    int (*Comm_size)(Handle comm, int *size) noexcept nogil
    int (*Iprobe)(int source, int tag, Handle comm, int *flag, Status *status) noexcept nogil
    Post Isend, Irecv
    int (*Test)(void *request, int *flag, Status *status) noexcept nogil
    int (*Testany)(int count, void *requests, int *index, int *flag, Status *) noexcept nogil
    int (*Wait)(void *request, Status *status) noexcept nogil
    int (*Get_elements_x)(Status *status, Handle datatype, int64_t *count) noexcept nogil
    ToAll Alltoall
    Handle BYTE


cdef Library mpi

cdef void *function(name) except NULL
