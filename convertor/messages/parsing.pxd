from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport int64_t

from .arrays cimport View
from .region cimport Region


cdef struct Span:  # of a region's packed bytes
    int64_t start, nbytes


cdef inline identity(value):
    """`id`, without the cost of a call."""
    return <Py_ssize_t><void *>value


cdef inline Py_ssize_t length(value) noexcept:
    """That of a list or a tuple; and -1 for anything else."""
    return PySequence_Fast_GET_SIZE(value) if isinstance(value, (list, tuple)) else -1


cdef inline item_at(items, Py_ssize_t index):
    """An item of a list or a tuple that is known to have it."""
    return <object>PySequence_Fast_GET_ITEM(items, index if index >= 0 else length(items) + index)


cdef inline buffer_of(message):
    """The first item of a list, or else the message itself."""
    return item_at(message, 0) if length(message) > 0 else message


cdef class Buffer:
    cdef object datatype
    cdef int64_t size
    cdef Region region
    cdef View view

    cdef read(self, source, datatype, order)
    cdef bint is_named(self) except -1
    cdef capacity(self, displacement)
    cdef Region items(self, count, displacement, Span *part)


cpdef Region as_region(message, order=*, name=*)
cdef Region as_part(message, order, Span *part)
cdef tuple list_items(message, pairs=*)
cdef bint is_type(value) except -1
cdef named_type(message)
cdef type_of(given)
cdef as_count(name, given)
cdef dtype_of(Region region)
cdef Buffer new_buffer(source, datatype, order)
cdef Region joined(tuple parts)
