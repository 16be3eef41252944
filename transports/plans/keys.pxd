cdef add_value(bytearray key, value)
cdef add_arrays(bytearray key, arrays, list found)
cdef add_bytes(bytearray key, const void *memory, Py_ssize_t nbytes)
