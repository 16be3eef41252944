cdef check_match(first, second, what, bint computes=*)
cdef check_computable(message, op)
