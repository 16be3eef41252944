cpdef check_match(first, second, what)
cpdef check_computable(message, op)
