from .forms cimport Form


cpdef bint is_mpi4pys(message, order, Form form=*, Py_ssize_t peers=*) except -1
