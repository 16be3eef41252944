"""Each form of message as a region: arrays, and mpi4py's lists.

An `order` here is "C", "F" or "K"; or None, which refuses an array whose axes are permuted. That of
`pack` and its relatives is `LOCAL`: C order, but a contiguous buffer in a list is read as it lies.
"""

from cpython.number cimport PyIndex_Check
from cpython.object cimport PyObject

from ..memcpy.program cimport Joined, Piece
from .arrays cimport View
from .region cimport items_in

import sys

from datatypes.arguments import natural
from datatypes.coercion import as_datatype, is_mpi_datatype
from datatypes.datatype import sole
from datatypes.layout import Run
from datatypes.primitives import PREDEFINED

from .orders import needs_order
from .recipes import named

cdef str LOCAL = "local"

COMPLEX_TYPECODES = {"Zf": "F", "Zd": "D", "Zg": "G"}  # mpi4py's, and NumPy's


cpdef Region as_region(message, order=LOCAL, name="the message"):
    """The region of any message, which errors call `name`."""
    if isinstance(message, Region):
        return <Region>message
    if isinstance(message, (list, tuple)):
        return from_list(message, order)
    cdef Region region = Region.__new__(Region)
    check_order(region.become(message, stated(order), name), order)
    return region


cdef inline stated(order):
    return "C" if order is None or order is LOCAL else order


cdef inline check_order(View view, order):
    if order is None and view.permuted:
        raise needs_order(view.recipe[1], view.recipe[2])


cpdef tuple list_items(message, pairs=(list, tuple)):
    """The buffer, count, displacement and type of an mpi4py list, with None for each left out.

    A count and a displacement may come as one of the `pairs`. In the v and w forms they are lists,
    and in the w forms so is the type.
    """
    if len(message) == 4:
        return tuple(message)
    if len(message) == 3:
        buffer, count, datatype = message
    elif len(message) == 2:
        buffer, last = message
        count, datatype = (None, last) if is_type(last) else (last, None)
    else:
        raise ValueError(
            "a message list is [buffer, type], [buffer, count, type] or "
            f"[buffer, (count, displacement), type], got {len(message)} item(s)"
        )
    if count is not None and isinstance(count, pairs) and len(count) == 2:
        return buffer, count[0], count[1], datatype
    return buffer, count, None, datatype


cdef bint is_type(value) except -1:
    """Whether a list's last item is a type or a list of types, and not a count or several."""
    if isinstance(value, (list, tuple)):
        return len(value) > 0 and is_type(value[0])
    return not (value is None or PyIndex_Check(value))  # which an array of counts passes too


cdef dict constants = {}  # mpi4py's predefined types by their identity, and ours for them


cdef type_of(given):
    found = constants.get(id(given))
    if found is not None:
        return found
    given = COMPLEX_TYPECODES.get(given, given) if isinstance(given, str) else given
    datatype = as_datatype(given, "a message list's type")
    if is_mpi_datatype(given) and getattr(sys.modules["mpi4py.MPI"], datatype._name, None) is given:
        constants[id(given)] = datatype
    return datatype


cdef class Buffer:
    """The first item of a list, under its type.

    It is either memory, in which a count and a displacement place items of the type; or a view or a
    region, whose elements the type only names.
    """

    cdef readonly object datatype
    cdef Region region
    cdef View view  # only of memory

    def __init__(self, source, datatype, order):
        self.read(source, datatype, order)

    cdef read(self, source, datatype, order):
        cdef View view = None
        if isinstance(source, Region):
            self.region = source
        else:
            self.region = Region.__new__(Region)
            source = b"" if source is None else source
            view = self.region.become(source, stated(order), "a message list's first item")
        if datatype is None:
            self.datatype = type_of(view.dtype) if view is not None else element_type(self.region)
        else:
            self.datatype = type_of(datatype)
        if view is not None:
            # A derived type describes memory, so the array's own order plays no part.
            is_derived = datatype is not None and self.datatype._arguments
            if view.block >= 0 and (view.in_order or order is LOCAL or is_derived):
                self.view = view
                return
            check_order(view, order)
        if self.region._element != self.datatype._name:
            self.rename(view)

    cdef rename(self, View view):
        """`[u[:, 1], MPI.DOUBLE]` only names the elements of a view."""
        if not self.datatype._derived(_only_names):
            shown = repr(self.region)
            if view is not None:
                shown = f"shape {view.recipe[1]} with strides {view.recipe[2]}"
            raise BufferError(
                f"{self.datatype} needs a contiguous buffer, got {shown}; "
                "pass the view alone, or the datatype with the whole array"
            )
        self.region = renamed(self.region, self.datatype)

    cdef bint is_named(self) except -1:
        """Whether all of the memory, as items of the type, is just the array."""
        cdef View view = self.view
        whole = view.in_order and view.program.size == view.block
        return whole and view.element == self.datatype._name

    @property
    def is_memory(self):
        return self.view is not None

    cpdef capacity(self, offset=0):
        """How many items fill it, from byte `offset` on."""
        if self.view is None:
            return self.region._program.size // self.datatype.size
        nbytes, extent = self.view.block - offset, self.datatype.extent
        if nbytes < 0:
            raise IndexError(f"the displacement lies {-nbytes} bytes past the end of the buffer")
        if nbytes and (extent <= 0 or nbytes % extent):
            raise ValueError(
                f"cannot infer a count: {nbytes} bytes are no multiple of the extent "
                f"{extent} of {self.datatype}; pass [buffer, count, type]"
            )
        return nbytes and nbytes // extent

    cpdef Region items(self, count, offset=0):
        """`count` items from byte `offset` of memory; or all the elements of a view or a region."""
        if self.view is None:
            return self.region
        return items_in(self.region, self.view, self.datatype, count, offset)


def _only_names(datatype):
    whole = datatype._placed == (0, Run(datatype.extent))
    return whole and len(datatype._elements) == 1 and datatype.size > 0


cdef element_type(Region region):
    """The type that a region in a list is counted in: its one predefined type, or bytes."""
    return PREDEFINED[region._element or "BYTE"]


cdef Region renamed(Region region, datatype):
    """The same bytes as items of another type, none of which may lie in two parts of a concat."""
    if region._program.size % datatype.size:
        raise BufferError(f"{region!r} is no whole number of {datatype}")
    if type(region._program) is Joined:
        return joined(tuple([renamed(part, datatype) for part in region._parts]))
    cdef Region other = region._as(Region)
    other._recipe, other.item = (named, region._recipe), datatype
    other._element = sole(datatype._elements)
    return other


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


cdef Region from_list(message, order):
    source, count, displacement, datatype = list_items(message)
    if count is not None and type(count) is not int and getattr(count, "ndim", 0):
        raise TypeError(
            "a list is one message, such as [buffer, count, type], but its count is an array; "
            "to join several messages, write concat(a, b)"
        )
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.read(source, datatype, order)
    count = None if count is None else natural("count", count)
    offset = 0
    if displacement is not None:
        offset = natural("displacement", displacement) * buffer.datatype.extent
    if buffer.view is not None and not (count is None and offset == 0 and buffer.is_named()):
        return buffer.items(buffer.capacity(offset) if count is None else count, offset)
    if offset or (count is not None and count != buffer.capacity()):
        raise BufferError(
            f"count {count} at displacement {displacement or 0} is not the whole of "
            f"{buffer.region!r}, and only a contiguous buffer can be taken in part; slice the view"
        )
    return buffer.region
