"""Refuses the calls in which MPI would take one kind of element for another."""

cimport numpy as cnp

from convertor.messages.parsing cimport as_region, dtype_of, item_at, length, named_type, type_of
from convertor.messages.region cimport Region

from mpi4py import MPI

from datatypes.matching import elements_match, is_bytes, misreads

cnp.import_array()

NO_ARITHMETIC = MPI.BAND, MPI.BOR, MPI.BXOR, MPI.MINLOC, MPI.MAXLOC, MPI.REPLACE, MPI.NO_OP
cdef dict computable = {}  # for an array's dtype, the last type that was found to match it


cdef check_match(first, second, what, bint computes=False):
    """Refuse two messages, which errors call `what`, if their elements disagree."""
    one, other = own_dtype(first), own_dtype(second)
    if one is not None and (one is other or (type(one) is type(other) and one == other)):
        return
    one, other = item_of(first), item_of(second)
    if one is not None and other is not None and not elements_match(one, other):
        otherwise = "" if computes else ", or name MPI.BYTE to send the bytes as they are"
        raise ValueError(
            f"the elements of {what} disagree: {one} and {other}; convert one with astype{otherwise}"
        )


cdef check_computable(message, op):
    """Refuse to compute on elements under another type, which mpi4py allows in contiguous memory."""
    named, dtype = named_type(message), own_dtype(message)
    if named is None or dtype is None or computable.get(dtype) is named:
        return
    if not isinstance(op, MPI.Op) or not op.is_predefined or op in NO_ARITHMETIC:
        return
    item, datatype = as_region(message[0])._item, type_of(named)
    if isinstance(item, cnp.dtype) and misreads(datatype, item):
        raise TypeError(f"cannot compute on elements of {item} as {datatype}; leave the type out")
    computable[dtype] = named


cdef own_dtype(message):
    """The dtype of a message's first array, as its own library has it; or None."""
    while length(message) > 0:
        message = item_at(message, 0)
    if cnp.PyArray_Check(message):
        return (<cnp.ndarray>message).descr
    return dtype_of(message) if isinstance(message, Region) else getattr(message, "dtype", None)


cdef item_of(message):
    """The dtype or the datatype of a message's elements; None if it is empty, or only memory."""
    named = named_type(message)
    if isinstance(named, (list, tuple)):
        return None
    if isinstance(message, (list, tuple)):
        message = message[0] if len(message) else None
        if isinstance(message, (list, tuple)):
            return item_of(message)
    if message is None or message is MPI.BOTTOM or isinstance(message, (bytes, bytearray)):
        return None
    cdef Region region = as_region(message)
    dtype = dtype_of(region)
    if named is not None:
        named = type_of(named)
        if named._arguments or is_bytes(named):
            return None
        if dtype is None or dtype.kind not in "biufc" or is_bytes(dtype):
            dtype = named
    if dtype is None and region._element is not None:
        dtype = region._item
    return dtype if region._program.size else None
