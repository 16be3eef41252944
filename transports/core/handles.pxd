from libc.stdint cimport int64_t

from ..node.library cimport Handle, Status


cdef Handle comm_handle(comm) except? 0
cdef Handle type_handle(datatype) except? 0
cdef Handle op_handle(op) except? 0
cdef Status *status_in(status) except NULL

cdef bint is_inter(comm) noexcept
cdef int rank_in(comm) except -1
cdef int ranks_in(comm) except -1

cdef new_request(kind, Handle handle, kept)
cdef set_handle(request, source)
cdef bint test(request, status) except -1
cdef wait(request, status)

cdef new_status()
cdef int64_t bytes_in(status) except? -1
