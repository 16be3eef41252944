from convertor.messages.parsing cimport Span

from .forms cimport Form


cpdef bint is_mpi4pys(message, order, Form form=*, Py_ssize_t peers=*) except -1
cdef Span span_of(buffer) except *
cdef bint are_mpi4pys(buffer, list counts, list displacements, types) except -1
