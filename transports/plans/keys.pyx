"""Writes a call's arguments into bytes that are equal only if the arguments are.

They are taken as the program gives them, so that a call which is repeated need not check them.
"""

cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.stdint cimport int64_t
from libc.string cimport memcpy

import numpy as np
from mpi4py import MPI

from convertor.messages.whole_numbers import as_numpy

cnp.import_array()

cdef enum:  # what a value is. A number follows, and then any contents.
    NONE, ELLIPSIS, BOOLEAN, INTEGER, TEXT, SEQUENCE, SLICE, NUMBERS, ARRAY, OPERATION


cdef add_value(bytearray key, value):
    """It raises for a value that is of no use to a pattern, or that it cannot take apart."""
    cdef cnp.ndarray numbers
    if value is None:
        add(key, NONE, 0)
    elif value is Ellipsis:
        add(key, ELLIPSIS, 0)
    elif type(value) is int:
        add(key, INTEGER, value)
    elif type(value) is bool:
        add(key, BOOLEAN, value)
    elif isinstance(value, (tuple, list, range)):
        add(key, SEQUENCE, len(value))
        for each in value:
            add_value(key, each)
    elif isinstance(value, str):
        add(key, TEXT, len(value))
        key += value.encode()
    elif type(value) is slice:
        add(key, SLICE, 0)
        add_value(key, (value.start, value.stop, value.step))
    elif isinstance(value, MPI.Op):
        add(key, OPERATION, value.handle)
    else:
        numbers = np.asarray(as_numpy(value, "a value"), order="C")
        if not (cnp.PyArray_ISNUMBER(numbers) and cnp.PyArray_ISNOTSWAPPED(numbers)):
            if not numbers.ndim:
                raise TypeError(f"a key cannot hold {value!r}")
            return add_value(key, numbers.tolist())
        add(key, NUMBERS, cnp.PyArray_TYPE(numbers) << 8 | numbers.ndim)
        add_bytes(key, numbers.shape, numbers.ndim * sizeof(cnp.npy_intp))
        add_bytes(key, cnp.PyArray_DATA(numbers), cnp.PyArray_NBYTES(numbers))


cdef add_arrays(bytearray key, arrays, list found):
    """Only how some arrays are nested in lists. The arrays themselves join those `found`."""
    if arrays is None:
        add(key, NONE, 0)
    elif isinstance(arrays, (tuple, list)):
        add(key, SEQUENCE, len(arrays))
        for each in arrays:
            add_arrays(key, each, found)
    else:
        add(key, ARRAY, 0)
        found.append(arrays)


cdef inline add(bytearray key, char kind, int64_t number):
    cdef char entry[9]
    entry[0] = kind
    memcpy(entry + 1, &number, sizeof(int64_t))
    add_bytes(key, entry, sizeof(entry))


cdef add_bytes(bytearray key, const void *memory, Py_ssize_t nbytes):
    cdef Py_ssize_t used = len(key)
    PyByteArray_Resize(key, used + nbytes)
    if nbytes:  # the shape of an array without axes is null
        memcpy(PyByteArray_AS_STRING(key) + used, memory, nbytes)
