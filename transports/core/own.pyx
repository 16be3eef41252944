"""Recognises the messages that mpi4py serves by itself, from host memory and in the right order."""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from libc.stdint cimport int64_t

from convertor.messages.arrays cimport is_cupys
from convertor.messages.parsing cimport list_items
from convertor.messages.region cimport Region

import sys

import numpy as np
from mpi4py import MPI

from convertor.messages.dlpack import HOST_DEVICES
from convertor.messages.protocols import as_host_view
from datatypes import Datatype
from datatypes.coercion import as_datatype

from .wire import MOST_ELEMENTS, is_mapped

cnp.import_array()

cdef object IN_PLACE = MPI.IN_PLACE, MpiType = MPI.Datatype
cdef int64_t most_elements = MOST_ELEMENTS
cdef bint[cnp.NPY_NTYPES_LEGACY] mapped_numbers
for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]:
    mapped_numbers[np.dtype(code).num] = is_mapped(code)
NATIVE = "@<" if sys.byteorder == "little" else "@>"


cdef struct Host:  # a buffer as mpi4py sees it
    bint c, fortran  # the orders that it is contiguous in; neither, if it is no host buffer
    bint mapped  # whether mpi4py finds its type by itself
    int64_t nbytes, itemsize


cpdef bint is_mpi4pys(message, order) except -1:
    """Whether a message can go straight to mpi4py. It may be one that mpi4py then refuses."""
    if isinstance(message, (list, tuple)):
        return len(message) < 2 or is_mpi4pys_list(message, order)
    if message is None or message is IN_PLACE:
        return True
    cdef Host host = on_host(message)
    return host.mapped and lies_in(host, order) and host.nbytes // host.itemsize <= most_elements


cdef inline bint lies_in(Host host, order) except -1:
    if order is None or order == "C":
        return host.c
    return host.fortran or (host.c and order == "K")


cdef bint is_mpi4pys_list(message, order) except -1:
    buffer, last = message[0], message[len(message) - 1]
    cdef bint several = isinstance(last, (list, tuple)) and len(last) > 0
    first = last[0] if several else last
    if type(last) is not MpiType:
        for each in last if several else (last,):
            if isinstance(each, (Datatype, np.dtype, type)):
                return False
            if isinstance(each, str) and not is_mapped(each):
                return False
    if buffer is None or isinstance(buffer, int):  # MPI.BOTTOM is an integer
        return True
    cdef Host host = on_host(buffer)
    cdef bint typed = isinstance(first, MpiType)
    if not ((host.c or host.fortran) and (typed or host.mapped or isinstance(first, str))):
        return False
    # A derived type, or the types of a w form, describe memory.
    if not (lies_in(host, order) or (typed and (several or not first.is_predefined))):
        return False
    return host.nbytes <= most_elements or not counts_too_many(message, host)


cdef bint counts_too_many(message, Host host) except -1:
    try:
        _, count, _, datatype = list_items(message)
        extent = host.itemsize if datatype is None else as_datatype(datatype).extent
        return (host.nbytes // extent if count is None else count) > MOST_ELEMENTS
    except (TypeError, ValueError, ZeroDivisionError):  # a list of counts, or mpi4py's to refuse
        return False


cdef Host on_host(buffer) except *:
    cdef Host host = Host(False, False, False, 0, 1)
    if cnp.PyArray_Check(buffer):
        host.c = cnp.PyArray_IS_C_CONTIGUOUS(buffer)
        host.fortran = cnp.PyArray_IS_F_CONTIGUOUS(buffer)
        if not (host.c or host.fortran):
            return host
        host.nbytes = cnp.PyArray_NBYTES(buffer)
        if cnp.PyArray_ISNUMBER(buffer):
            host.itemsize = cnp.PyArray_ITEMSIZE(buffer)
            host.mapped = mapped_numbers[cnp.PyArray_TYPE(buffer)]
            host.mapped &= cnp.PyArray_ISBEHAVED_RO(buffer) != 0
            host.mapped &= not cnp.PyDataType_HASFIELDS((<cnp.ndarray>buffer).descr)
        elif buffer.dtype.hasobject:
            host.c = host.fortran = False
        return host
    if isinstance(buffer, Region) or is_cupys(buffer):
        return host
    cdef bint has_dlpack = hasattr(buffer, "__dlpack_device__")
    if has_dlpack and buffer.__dlpack_device__()[0] not in HOST_DEVICES:
        return host
    if not PyObject_CheckBuffer(buffer):  # mpi4py tries DLPack next
        return on_host(as_host_view(buffer)) if has_dlpack else host
    try:
        view = memoryview(buffer)
    except (TypeError, BufferError):  # as of a JAX array whose dtype has no format
        return host
    if "O" not in view.format or not np.asarray(buffer).dtype.hasobject:
        code = view.format
        mapped = is_mapped(code[1:] if code[0] in NATIVE else code)
        host = Host(view.c_contiguous, view.f_contiguous, mapped, view.nbytes, view.itemsize or 1)
    return host
