"""Each form of message as a region: arrays, and mpi4py's lists.

An `order` here is "C", "F" or "K"; or None, which refuses an array whose axes are permuted. That of
`pack` and its relatives is `LOCAL`: C order, but a contiguous buffer in a list is read as it lies.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX

from ..memory.pointer cimport lineage
from ..moves.program cimport Joined, Piece
from .region cimport items_in, with_padding

import sys

import numpy as np

from datatypes import Datatype, from_numpy
from datatypes.arguments import natural
from datatypes.coercion import as_datatype, is_mpi_datatype
from datatypes.datatype import has_gaps, sole
from datatypes.matching import are_alike, elements_match, is_bytes
from datatypes.primitives import PAIRS, PREDEFINED

from .indices import on_host
from .orders import needs_order
from .recipes import named, strided

cnp.import_array()

cdef str LOCAL = "local"
JOINING = "to join several messages, write concat(a, b)"
cdef tuple TYPES = (str, type, np.dtype, Datatype)
cdef set type_classes = set()  # those that have been met; asking an abstract class is slow
cdef dict constants = {}  # mpi4py's predefined types by their identity, and ours for them

COMPLEX_TYPECODES = {"Zf": "F", "Zd": "D", "Zg": "G"}  # mpi4py's, and NumPy's


cpdef Region as_region(message, order=LOCAL, name="the message"):
    """The region of any message, which errors call `name`."""
    if isinstance(message, Region):
        return <Region>message
    if isinstance(message, (list, tuple)):
        return from_list(message, order, NULL)
    cdef Region region = Region.__new__(Region)
    check_order(region.become(message, stated(order), name), order)
    return region


cdef Region as_part(message, order, Span *part):
    """`as_region`, where a list may also count out a `part` of a view's packed bytes."""
    part[0] = Span(0, -1)
    cdef bint listed = isinstance(message, (list, tuple))
    cdef Region region = from_list(message, order, part) if listed else as_region(message, order)
    if part.nbytes < 0:
        part.nbytes = region._program.size
    return region


cdef inline stated(order):
    return "C" if order is None or order is LOCAL else order


cdef inline check_order(View view, order):
    if order is None and view.permuted:
        raise needs_order(view.recipe[1], view.recipe[2])


cdef tuple list_items(message, pairs=(list, tuple)):
    """The buffer, count, displacement and type of an mpi4py list, with None for each left out.

    A count and a displacement may come as one of the `pairs`. In the v and w forms they are lists,
    and in the w forms so is the type.
    """
    if length(message) == 4:
        return tuple(message)
    if length(message) == 3:
        buffer, count, datatype = message
    elif length(message) == 2:
        buffer, last = message
        count, datatype = (None, last) if is_type(last) else (last, None)
    else:
        raise ValueError(
            "a message list is [buffer, type], [buffer, count, type] or "
            f"[buffer, (count, displacement), type], got {len(message)} item(s); {JOINING}"
        )
    if length(count) == 2 and isinstance(count, pairs):
        return buffer, count[0], count[1], datatype
    return buffer, count, None, datatype


cdef bint is_type(value) except -1:
    """Whether a list's last item is a type or a list of types, and not a count or several."""
    if isinstance(value, (list, tuple)):
        return length(value) > 0 and is_type(item_at(value, 0))
    if value is None or type(value) is int or cnp.PyArray_Check(value):
        return False
    if type(value) in type_classes:
        return True
    if not (isinstance(value, TYPES) or is_mpi_datatype(value)):
        return False
    type_classes.add(type(value))
    return True


cdef named_type(message):
    """The type or types that a list ends in, as they are written; or None."""
    if length(message) > 1 and is_type(item_at(message, -1)):
        return item_at(message, -1)
    return None


cdef type_of(given):
    """The datatype that a list names."""
    found = constants.get(identity(given))
    if found is not None:
        return found
    if getattr(given, "shape", ()) and not isinstance(given, TYPES):
        raise TypeError(f"a message list must end in a type, got an array; {JOINING}")
    given = COMPLEX_TYPECODES.get(given, given) if isinstance(given, str) else given
    datatype = as_datatype(given, "a message list's type")
    if is_mpi_datatype(given) and vars(sys.modules["mpi4py.MPI"]).get(datatype._name) is given:
        constants[identity(given)] = datatype
    return datatype


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Buffer:
    """The first item of a list, under its `datatype`, whose items pack into `size` bytes.

    With a `view` it is memory, in which a count and a displacement place items of the type.
    Otherwise they count the items of its `region` in pack order, and a type only names those.
    """

    cdef read(self, source, datatype, order):
        cdef View view = None
        if isinstance(source, Region):
            self.region = source
        else:
            self.region = Region.__new__(Region)
            source = b"" if source is None else source
            view = self.region.become(source, stated(order), "a message list's first item")
        if datatype is not None and view is not None and type_of(datatype) is view.datatype:
            datatype = datatype if view.datatype._arguments else None  # a basic one says no more
        if datatype is None and view is not None:
            self.datatype, self.size = view.datatype, view.item_size
        else:
            self.datatype = counted_in(self.region) if datatype is None else type_of(datatype)
            self.size = self.datatype._bounds.size
        if view is not None:
            # A derived type describes memory, so the array's own order plays no part.
            is_derived = datatype is not None and self.datatype._arguments
            if view.block >= 0 and (view.in_order or order is LOCAL or is_derived):
                if view.dtype.names is None or not is_pair_of(self.datatype, view.dtype):
                    self.view = view
                    return
            check_order(view, order)
        if datatype is None:
            return
        if self.region._element != self.datatype._name or has_records(self.region):
            self.region = renamed(self.region, self.datatype)

    cdef bint is_named(self) except -1:
        """Whether its items are just the elements of the array."""
        cdef View view = self.view
        if view is None:
            return True
        if self.datatype is view.datatype:
            return view.in_order
        whole = view.in_order and view.program.size == view.block
        return whole and view.element == self.datatype._name

    cdef capacity(self, displacement):
        """How many items fill it, from a displacement on."""
        if self.view is None:
            nbytes, extent = self.region._program.size - displacement * self.size, self.size
        else:
            extent = self.datatype.extent
            nbytes = self.view.block - displacement * extent
        if nbytes < 0:
            raise IndexError(f"the displacement lies {-nbytes} bytes past the end of the buffer")
        if nbytes and (extent <= 0 or nbytes % extent):
            raise ValueError(
                f"cannot infer a count: {nbytes} bytes are no multiple of the extent "
                f"{extent} of {self.datatype}; pass [buffer, count, type]"
            )
        return nbytes and nbytes // extent

    cdef Region items(self, count, displacement, Span *part):
        """The region that holds `count` items at a displacement.

        They are a `part` of its packed bytes; or, if that is NULL, all of them.
        """
        whole = self.region._program.size
        start, stop = displacement * self.size, (displacement + count) * self.size
        if self.is_named() and stop <= whole and (part != NULL or stop - start == whole):
            if part:
                part[0] = Span(start, stop - start)
            return self.region
        if self.view is not None:
            if part:
                part[0] = Span(0, min(stop - start, INT64_MAX))
            offset = displacement * self.datatype.extent
            return items_in(self.region, self.view, self.datatype, count, offset)
        if stop > whole:
            raise IndexError(
                f"{count} item(s) of {self.datatype} at displacement {displacement} reach outside "
                f"{self.region!r}"
            )
        raise BufferError(
            f"count {count} at displacement {displacement} is not the whole of {self.region!r}, "
            "and here only a contiguous buffer can be taken in part; slice the view"
        )


cdef Buffer new_buffer(source, datatype, order):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.read(source, datatype, order)
    return buffer


cdef counted_in(Region region):
    """The type that a region is counted in: its array's element, its one basic type, or bytes."""
    dtype = dtype_of(region)
    return PREDEFINED[region._element or "BYTE"] if dtype is None else from_numpy(dtype)


cdef dtype_of(Region region):
    """The dtype of the array that a region is chosen from, or of all a concat's; or else None."""
    if type(region._program) is not Joined:
        return region.item if isinstance(region.item, cnp.dtype) else None
    cdef tuple parts = (<Joined>region._program).regions
    cdef Region part
    dtype = dtype_of(parts[0])
    for part in parts:
        if part.item is not dtype and (dtype_of(part) is None or part.item != dtype):
            return None
    return dtype


cdef bint has_records(Region region) except -1:
    if type(region._program) is not Joined:
        return isinstance(region.item, cnp.dtype) and cnp.PyDataType_HASFIELDS(region.item)
    for part in (<Joined>region._program).regions:
        if has_records(part):
            return True
    return False


cdef bint is_pair_of(datatype, dtype) except -1:
    """Whether a pair type names the two fields of a record, however those lie."""
    is_pair = datatype._name in PAIRS and datatype.size == from_numpy(dtype).size
    return is_pair and are_alike(dtype, datatype)


cdef Region renamed(Region region, datatype):
    """The same bytes as items of a type that matches them, as in `[u[:, 1], MPI.DOUBLE]`.

    No item may lie in two parts of a concat.
    """
    if type(region._program) is Joined:
        return joined(tuple([renamed(part, datatype) for part in region._parts]))
    if isinstance(region.item, cnp.dtype) and from_numpy(region.item) is datatype:
        return region
    if not datatype._derived(_only_names):
        record = as_datatype(region.item)
        same_places = record._placed == datatype._placed or datatype._name in PAIRS
        if same_places and record.size == datatype.size and are_alike(region.item, datatype):
            return region
        raise BufferError(
            f"{datatype} needs a contiguous buffer, got {shown(region)}; "
            "pass the view alone, or the datatype with the whole array"
        )
    if has_records(region) and has_gaps(from_numpy(region.item)) and datatype._name not in PAIRS:
        check_whole_records(region, datatype)
        region = with_padding(region, datatype)  # as mpi4py sends a contiguous array of them
    if region._program.size % datatype.size:
        raise BufferError(f"{region!r} is no whole number of {datatype}")
    if region.item is datatype:
        return region
    if region._program.size and not elements_match(region.item, datatype):
        raise TypeError(
            f"{datatype} does not match the elements of {region!r}; leave the type out, or "
            "name MPI.BYTE to send the bytes as they are"
        )
    cdef Region other = region._as(Region)
    other._recipe, other.item = (named, region._recipe), datatype
    other._element = sole(datatype._elements)
    return other


cdef check_whole_records(Region region, datatype):
    """Refuse a type for records with gaps, unless it plainly stands for them and their padding."""
    whole = getattr(lineage(region._first.owner)[-1], "dtype", None)
    if isinstance(whole, cnp.dtype) and whole.itemsize == region.item.itemsize:
        if len(whole.names or ()) > len(region.item.names):
            raise TypeError(f"the gaps of {region!r} hold other fields; leave the type out")
    if not is_bytes(datatype):
        raise TypeError(
            f"{datatype} could mean the fields of {region!r}, or its padding too; leave the type "
            "out for the fields, or name MPI.BYTE for whole records"
        )


cdef shown(Region region):
    if region._recipe[0] is strided:
        return f"shape {region._recipe[1]} with strides {region._recipe[2]}"
    return repr(region)


def _only_names(datatype):
    return not has_gaps(datatype) and len(datatype._elements) == 1 and datatype.size > 0


cdef Region joined(tuple parts):
    """The concat of two or more regions of one memory, none of which is empty or has parts."""
    cdef Region part, region = Region.__new__(Region)
    cdef Joined program = Joined.__new__(Joined)
    cdef Py_ssize_t i
    program.reserve(parts)
    region._element = (<Region>parts[0])._element
    for i in range(len(parts)):
        part = <Region>parts[i]
        program.pieces[i] = Piece(<PyObject *>part._first, <PyObject *>part._program)
        if part._element is not region._element and part._element != region._element:
            region._element = None
    region._first, region._program = program.join(), program
    region._origin = region._first.address
    return region


cdef Region from_list(message, order, Span *part):
    source, count, displacement, datatype = list_items(message)
    cdef Buffer buffer = new_buffer(source, datatype, order)
    if count is None and displacement is None and buffer.is_named():
        return buffer.region
    displacement = 0 if displacement is None else as_count("displacement", displacement)
    count = buffer.capacity(displacement) if count is None else as_count("count", count)
    return buffer.items(count, displacement, part)


cdef as_count(name, given):
    """A count or a displacement, which may be a scalar on a device."""
    if type(given) is int and 0 <= given <= INT64_MAX:
        return given
    if getattr(given, "ndim", 0):
        raise TypeError(
            f"{name} must be an integer, got an array. A list is one message, such as [buffer, "
            f"count, type], except that the v and w forms take one for each rank; {JOINING}"
        )
    return natural(name, on_host(given, name))
