"""Recognises the messages that mpi4py serves by itself, from host memory and in the right order.

mpi4py does not check a count against its buffer. So a list that reaches outside is not among them,
and the other path says what is wrong with it.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.number cimport PyIndex_Check
from libc.stdint cimport int64_t

from convertor.messages.arrays cimport is_cupys
from convertor.messages.parsing cimport identity, item_at, length, list_items
from convertor.messages.region cimport Region

from .blocks cimport for_each, hull, is_per_rank, w_items
from .forms cimport V, W, WHOLE

import sys

import numpy as np
from mpi4py import MPI

from convertor.messages.dlpack import HOST_DEVICES
from convertor.messages.protocols import as_host_view, refuse_tracer
from datatypes import Datatype

from .wire import MOST_ELEMENTS, is_mapped

cnp.import_array()

cdef object IN_PLACE = MPI.IN_PLACE, BOTTOM = MPI.BOTTOM, MpiType = MPI.Datatype
cdef object get_true_extent = MpiType.Get_true_extent
cdef tuple SEQUENCES = (list, tuple), OUR_TYPES = (Datatype, np.dtype, type)
cdef int64_t most_elements = MOST_ELEMENTS
cdef bint mapped_numbers[<int>cnp.NPY_NTYPES_LEGACY]
for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]:
    mapped_numbers[np.dtype(code).num] = is_mapped(code)
cdef dict known_extents = {}
NATIVE = "@<" if sys.byteorder == "little" else "@>"


cdef struct Host:  # a buffer as mpi4py sees it
    bint c, fortran  # the orders that it is contiguous in; neither, if it is no host buffer
    bint mapped  # whether mpi4py finds its type by itself
    bint records
    int64_t nbytes, itemsize, address


cpdef bint is_mpi4pys(message, order, Form form=WHOLE, Py_ssize_t peers=1) except -1:
    """Whether a message can go straight to mpi4py. It may be one that mpi4py then refuses."""
    if isinstance(message, (list, tuple)):
        if (form == V or form == W) and is_per_rank(message, form == W, peers):
            return False
        return not 2 <= length(message) <= 4 or is_mpi4pys_list(message, order, form, peers)
    if message is None or message is IN_PLACE:
        return True
    cdef Host host = on_host(message)
    return host.mapped and lies_in(host, order) and host.nbytes // host.itemsize <= most_elements


cdef dict extents():
    """Of the basic types, by their identity. MPI takes a Python call, and may start after us."""
    if not known_extents:
        types = [each for each in vars(MPI).values() if isinstance(each, MpiType) and each]
        basic = [each for each in types if each.handle and each.extent == each.size]
        known_extents.update({identity(each): each.extent for each in basic})
    return known_extents


cdef inline bint lies_in(Host host, order) except -1:
    if order is None or order == "C":
        return host.c
    return host.fortran or (host.c and order == "K")


cdef bint is_mpi4pys_list(message, order, Form form, Py_ssize_t peers) except -1:
    buffer, last = item_at(message, 0), item_at(message, -1)
    cdef bint is_address = buffer is None or buffer is BOTTOM or buffer is IN_PLACE
    cdef Host host = Host(False, False, False, False, 0, 1, 0)
    if not is_address:
        host = on_host(buffer)
        if not (host.c or host.fortran):
            return False
    cdef bint several = length(last) > 0
    first = item_at(last, 0) if several else last
    for i in range(max(1, length(last))):
        if is_our_type(item_at(last, i) if several else last):
            return False
    if is_address:
        return True
    cdef bint typed = type(first) is not int and isinstance(first, MpiType)
    if not (typed or host.mapped or isinstance(first, str)):
        return False
    # A derived type, or the types of a w form, describe memory.
    if not (lies_in(host, order) or (typed and (several or not first.is_predefined))):
        return False
    if typed and host.records and not several and first.is_predefined:
        if buffer.itemsize % first.extent:  # a pair type, on records that lie otherwise
            return False
    if length(message) == 2 and identity(last) in extents() and host.nbytes <= most_elements:
        return True  # it has no count
    return fits_types(message, host, peers) if form == W else fits(message, host, form, peers)


cdef inline bint is_our_type(value) except -1:
    """Whether it is a type that mpi4py cannot read."""
    if type(value) is MpiType or type(value) is int or cnp.PyArray_Check(value):
        return False
    return not is_mapped(value) if isinstance(value, str) else isinstance(value, OUR_TYPES)


@cython.overflowcheck(True)
cdef bint fits(message, Host host, Form form, Py_ssize_t peers) except -1:
    """Whether a list's items lie within its buffer, and MPI can count them."""
    _, count, displacement, datatype = list_items(message, tuple if form == V else SEQUENCES)
    if isinstance(datatype, str):
        datatype = MpiType.fromcode(datatype)
    known = None if datatype is None else extents().get(identity(datatype))
    cdef bint is_basic = datatype is None or known is not None
    if not (is_basic or (isinstance(datatype, MpiType) and datatype)):
        return True  # mpi4py's to refuse
    cdef int64_t extent = host.itemsize if datatype is None else known or datatype.extent
    cdef int64_t low = 0, high = host.nbytes // extent if count is None and extent > 0 else 0
    if form != V:
        if not (is_index(count) and is_index(displacement)):
            return False
        low = 0 if displacement is None else displacement
        high = max(low, high) if count is None else low + <int64_t>count * peers
        if high - low > most_elements and peers == 1:
            return False
    elif not (is_on_host(count) and is_on_host(displacement)):
        return False
    elif count is not None:
        counts = for_each("counts", count, peers, False)
        if displacement is not None:
            displacement = for_each("displacements", displacement, peers, True)
        low, high = hull(counts, displacement)
    elif displacement is not None:
        return False
    if is_basic:
        return high * extent <= host.nbytes
    return items_fit(datatype, low * extent, high - low, host.nbytes)


cdef bint fits_types(message, Host host, Py_ssize_t peers) except -1:
    if not all([is_on_host(each) for each in list_items(message)[1:3]]):
        return False
    _, counts, displacements, types = w_items(message, peers)
    return blocks_fit(counts, displacements, types, host.nbytes)


cdef bint are_mpi4pys(buffer, list counts, list displacements, types) except -1:
    """`is_mpi4pys` for the `w_items` of a list."""
    if buffer is BOTTOM:
        return all([isinstance(each, MpiType) for each in types])
    cdef Host host = on_host(buffer)
    return (host.c or host.fortran) and blocks_fit(counts, displacements, types, host.nbytes)


cdef bint blocks_fit(list counts, list displacements, types, int64_t nbytes) except -1:
    cdef Py_ssize_t i
    for i in range(len(counts)):
        datatype = item_at(types, i)
        if not (type(datatype) is MpiType or isinstance(datatype, MpiType)):
            return False
        if not items_fit(datatype, displacements[i], counts[i], nbytes):
            return False
    return True


cdef bint items_fit(datatype, double offset, int64_t count, int64_t nbytes) except -1:
    """Doubles cannot overflow, and they are exact for any buffer."""
    if count <= 0:
        return True
    cdef double low, span, last = (count - 1) * <double>datatype.extent if count > 1 else 0
    low, span = get_true_extent(datatype)
    return span <= 0 or 0 <= offset + low + min(0, last) <= nbytes - span - abs(last)


cdef inline bint is_on_host(numbers) except -1:
    """Whether counts or displacements are of a kind that mpi4py reads."""
    if numbers is None or isinstance(numbers, (int, list, tuple)) or cnp.PyArray_Check(numbers):
        return True
    return isinstance(numbers, np.generic) or not hasattr(numbers, "shape")


cdef inline bint is_index(number) except -1:
    if number is None or type(number) is int:
        return True
    return PyIndex_Check(number) and is_on_host(number) and getattr(number, "ndim", 0) == 0


cdef Span span_of(buffer) except *:
    """The addresses of a buffer of mpi4py's own. They are none if it is no buffer."""
    if cnp.PyArray_Check(buffer):
        return Span(<int64_t>cnp.PyArray_DATA(buffer), cnp.PyArray_NBYTES(buffer))
    cdef Host host = on_host(buffer)
    return Span(host.address, host.nbytes)


cdef Host on_host(buffer) except *:
    cdef Host host = Host(False, False, False, False, 0, 1, 0)
    if cnp.PyArray_Check(buffer):
        host.c = cnp.PyArray_IS_C_CONTIGUOUS(buffer)
        host.fortran = cnp.PyArray_IS_F_CONTIGUOUS(buffer)
        if not (host.c or host.fortran):
            return host
        host.address, host.nbytes = <int64_t>cnp.PyArray_DATA(buffer), cnp.PyArray_NBYTES(buffer)
        if cnp.PyArray_ISNUMBER(buffer):
            host.itemsize = cnp.PyArray_ITEMSIZE(buffer)
            host.mapped = mapped_numbers[cnp.PyArray_TYPE(buffer)]
            host.mapped &= cnp.PyArray_ISBEHAVED_RO(buffer) != 0
            host.mapped &= not cnp.PyDataType_HASFIELDS((<cnp.ndarray>buffer).descr)
        elif buffer.dtype.hasobject:
            host.c = host.fortran = False
        else:
            host.records = cnp.PyDataType_HASFIELDS((<cnp.ndarray>buffer).descr)
        return host
    if isinstance(buffer, Region) or is_cupys(buffer):
        return host
    refuse_tracer(buffer, "the message")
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
        host.c, host.fortran, host.mapped = view.c_contiguous, view.f_contiguous, mapped
        host.nbytes, host.itemsize = view.nbytes, view.itemsize or 1
        host.address = <int64_t>PyMemoryView_GET_BUFFER(view).buf
    return host
