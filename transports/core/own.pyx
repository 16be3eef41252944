"""Recognises the messages that mpi4py serves by itself, from host memory and in the right order.

mpi4py does not check a count against its buffer. So a list that reaches outside is not among them,
and the other path says what is wrong with it.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.number cimport PyIndex_Check
from libc.stdint cimport int64_t

from convertor.messages.arrays cimport is_cupys
from convertor.messages.parsing cimport item_at, length, list_items
from convertor.messages.region cimport Region

from .blocks cimport consecutive, for_each, hull, is_per_rank, w_items
from .forms cimport V, W, WHOLE, share
from .traits cimport Traits, traits_of

import sys

import numpy as np
from mpi4py import MPI

from convertor.messages.dlpack import HOST_DEVICES
from convertor.messages.protocols import as_host_view, refuse_tracer
from datatypes import Datatype

from .wire import MOST_ELEMENTS, is_mapped

cnp.import_array()

cdef object IN_PLACE = MPI.IN_PLACE, BOTTOM = MPI.BOTTOM, MpiType = MPI.Datatype
cdef tuple SEQUENCES = (list, tuple), OUR_TYPES = (Datatype, np.dtype, type)
cdef int64_t most_elements = MOST_ELEMENTS
cdef bint mapped_numbers[<int>cnp.NPY_NTYPES_LEGACY]
for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]:
    mapped_numbers[np.dtype(code).num] = is_mapped(code)
cdef dict SIZED = {"l": MPI.INT64_T, "L": MPI.UINT64_T}
cdef dict modules = sys.modules
NATIVE = "@<" if sys.byteorder == "little" else "@>"


cdef struct Host:  # a buffer as mpi4py sees it
    bint c, fortran  # the orders that it is contiguous in; neither, if it is no host buffer
    bint mapped  # whether mpi4py finds its type by itself
    bint records, writable
    int64_t nbytes, itemsize, address


cdef Host NO_BUFFER = Host(False, False, False, False, True, 0, 1, 0)
cdef Span NO_RUN = Span(0, -1)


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


cdef inline bint lies_in(Host host, order) except -1:
    if order is None or order == "C":
        return host.c
    return host.fortran or (host.c and order == "K")


cdef bint is_mpi4pys_list(message, order, Form form, Py_ssize_t peers) except -1:
    buffer, last = item_at(message, 0), item_at(message, -1)
    cdef bint is_address = buffer is None or buffer is BOTTOM or buffer is IN_PLACE
    cdef Host host = NO_BUFFER
    cdef Traits traits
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
    if length(message) == 2 and typed and not several and host.nbytes <= most_elements:
        traits = traits_of(last)
        if traits is not None and is_basic(traits):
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
    cdef Traits traits = None if datatype is None else traits_of(datatype)
    if traits is None and datatype is not None:
        return True  # mpi4py's to refuse
    cdef int64_t extent = host.itemsize if traits is None else traits.extent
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
    if traits is None or is_basic(traits):
        return high * extent <= host.nbytes
    return items_fit(traits, low * extent, high - low, host.nbytes)


cdef inline bint is_basic(Traits traits) noexcept:
    return traits.is_predefined and traits.size == traits.extent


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
        if counts[i] and not items_fit(traits_of(datatype), displacements[i], counts[i], nbytes):
            return False
    return True


cdef bint items_fit(Traits traits, double offset, int64_t count, int64_t nbytes) except -1:
    """Doubles cannot overflow, and they are exact for any buffer."""
    if count <= 0 or traits is None:
        return True
    cdef double low = traits.true_lb, span = traits.true_extent
    cdef double last = (count - 1) * <double>traits.extent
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
    cdef Host host = memory_of(buffer)
    return Span(host.address, host.nbytes)


cdef Span run_of(message, bint writes) except *:
    """Where in its buffer a message of mpi4py's own is one run of bytes.

    The size is negative for any other, and for one that mpi4py will refuse.
    """
    if not (length(message) < 0 or 2 <= length(message) <= 4):
        return NO_RUN
    cdef Host host = memory_of(message if length(message) < 0 else item_at(message, 0))
    if writes and not host.writable:
        return NO_RUN
    if length(message) < 0:
        return Span(0, host.nbytes)
    _, given, displacement, datatype = list_items(message)
    cdef Traits traits = None if datatype is None else traits_of(datatype)
    if not (is_index(given) and is_index(displacement)) or (traits is None and datatype is not None):
        return NO_RUN
    cdef int64_t extent = host.itemsize if traits is None else traits.extent
    cdef int64_t count, offset = 0 if displacement is None else displacement * extent
    if not 0 <= offset <= host.nbytes or (given is None and (extent <= 0 or host.nbytes % extent)):
        return NO_RUN
    count = (host.nbytes - offset) // extent if given is None else given
    if traits is None or count <= 0:
        return Span(offset, count * extent) if count >= 0 else NO_RUN
    return Span(offset + traits.true_lb, count * traits.size) if traits.is_run(count) else NO_RUN


cdef tuple in_v_form(message, Form form, Py_ssize_t peers):
    """The buffer, counts, displacements and type of a message of mpi4py's own, in any form but w."""
    if length(message) < 0:
        buffer, counts, displacements, datatype = message, None, None, None
    else:
        buffer, counts, displacements, datatype = list_items(message, tuple if form == V else SEQUENCES)
    start = 0 if form == V or displacements is None else displacements
    if counts is None:
        extent = item_extent(buffer, datatype)
        total = span_of(buffer).nbytes // extent - start if extent > 0 else 0
        if form == V:
            counts = [total // peers + (peer < total % peers) for peer in range(peers)]
        else:
            counts = share(total, peers)
    counts = for_each("counts", counts, peers, False)
    if form == V and displacements is not None:
        return buffer, counts, for_each("displacements", displacements, peers, True), datatype
    return buffer, counts, [start + each for each in consecutive(counts)], datatype


cdef int64_t size_of(message) except -1:
    """The bytes in a message of mpi4py's own."""
    if length(message) < 0:
        return span_of(message).nbytes
    buffer, (count,), _, datatype = in_v_form(message, WHOLE, 1)
    extent = item_extent(buffer, datatype)
    return count * (extent if datatype is None else traits_of(datatype).size)


cdef with_64_bit_types(message):
    """A message of mpi4py's own, whose 64-bit integers it would otherwise take for C's `long`."""
    buffer, count, displacement, named = (
        (message, None, None, None) if length(message) < 0 else list_items(message)
    )
    if isinstance(named, str):
        code = MpiType.fromcode(named).typechar
    elif named is None and memory_of(buffer).itemsize == 8:
        code = (buffer if cnp.PyArray_Check(buffer) else as_host_view(buffer)).dtype.char
    else:
        return message
    return (buffer, count, displacement, SIZED[code]) if code in SIZED else message


cdef int64_t item_extent(buffer, datatype) except? -1:
    """That of a list's type, or without one of its buffer's elements."""
    if datatype is None:
        return memory_of(buffer).itemsize
    if (traits := traits_of(datatype)) is None:
        raise TypeError(f"a message list must end in a type, got {datatype!r}")
    return (<Traits>traits).extent


cdef Host memory_of(buffer) except *:
    """The address, the sizes and `writable` of `on_host`, sooner, for one of mpi4py's own."""
    cdef Host host = NO_BUFFER
    cdef Py_buffer view
    if buffer is None:
        return host
    if cnp.PyArray_Check(buffer):
        host.address, host.nbytes = <int64_t>cnp.PyArray_DATA(buffer), cnp.PyArray_NBYTES(buffer)
        host.itemsize, host.writable = cnp.PyArray_ITEMSIZE(buffer), cnp.PyArray_ISWRITEABLE(buffer)
    elif PyObject_CheckBuffer(buffer):
        PyObject_GetBuffer(buffer, &view, PyBUF_STRIDES)
        host.address, host.nbytes = <int64_t>view.buf, view.len
        host.itemsize, host.writable = view.itemsize, not view.readonly
        PyBuffer_Release(&view)
    elif buffer is not IN_PLACE and buffer is not BOTTOM:
        return on_host(buffer)
    return host


cdef Host on_host(buffer) except *:
    cdef Host host = NO_BUFFER
    if cnp.PyArray_Check(buffer):
        host.writable = cnp.PyArray_ISWRITEABLE(buffer)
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
    if (torch := modules.get("torch")) is not None and isinstance(buffer, torch.Tensor):
        return host  # mpi4py would neither raise its version nor notice that it has moved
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
