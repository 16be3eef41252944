cimport cython
from libc.stdint cimport int64_t

from convertor.memory.pointer cimport Pointer

from .spans cimport Spans


@cython.final
cdef class Reading:
    cdef readonly Py_ssize_t count
    cdef readonly list pointers  # of each array's element 0
    cdef readonly list dtypes
    cdef readonly list devices
    cdef readonly bytearray shapes  # for each array, its number of axes and then their lengths
    cdef readonly bytearray strides  # and likewise, its item size and then its strides
    cdef readonly tuple overlaps  # of each that may meet another: its number, and where it lies
    cdef readonly bint is_plain  # all lie in host memory, and no byte is in them twice
    cdef dict frameworks  # of JAX's arrays and of tensors that need gradients, by number; or None
    cdef bint is_unowned
    cdef list tangled  # the numbers of those that may have a byte twice, or None
    cdef list described  # each as an `Array`, once that has been asked for

    cpdef list arrays(self)
    cdef list rows(self)
    cpdef Reading unowned(self)
    cdef bint is_like(self, Reading other) except -1
    cdef tuple find_overlaps(self, Spans spans)

    cdef inline int64_t address(self, Py_ssize_t number) noexcept:
        return (<Pointer>self.pointers[number]).address


cpdef tuple flattened(tuple arrays)
cpdef as_given(array)
