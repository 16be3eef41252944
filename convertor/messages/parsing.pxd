from .region cimport Region


cpdef Region as_region(message, order=*, name=*)
cpdef tuple list_items(message, pairs=*)
cdef Region joined(tuple parts)
