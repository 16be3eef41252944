from libc.stdint cimport int64_t

from convertor.messages.parsing cimport Span

from .forms cimport Form


cpdef bint is_mpi4pys(message, order, Form form=*, Py_ssize_t peers=*) except -1
cdef Span span_of(buffer) except *
cdef Span run_of(message, bint writes) except *
cdef tuple in_v_form(message, Form form, Py_ssize_t peers)
cdef int64_t size_of(message) except -1
cdef with_64_bit_types(message)
cdef int64_t item_extent(buffer, datatype) except? -1
cdef bint are_mpi4pys(buffer, list counts, list displacements, types) except -1
