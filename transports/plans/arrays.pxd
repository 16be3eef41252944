cdef class Arrays:
    cdef list arrays, fixed
    cdef dict owners  # by an `Owner` and whether its piece is fixed: whether a step writes that
    cdef dict watched, judged
    cdef set tied
    cdef bint is_bound

    cdef bind(self, tuple given)
    cdef unbind(self)
    cdef check(self, bint writes)
    cdef check_apart(self, Py_ssize_t i, Py_ssize_t j)
    cdef list homes_of(self, region)
