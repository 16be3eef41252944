cdef check_match(first, second, what)
cdef check_computable(message, op)
