"""A message, checked against its buffer."""

cimport cython
cimport numpy as cnp

from ..moves.program cimport Gather, Joined, Program
from .arrays cimport view_of

from functools import lru_cache

from datatypes import Datatype, from_numpy
from datatypes.arguments import integer, natural
from datatypes.coercion import as_datatype
from datatypes.datatype import place, sole
from datatypes.elements import only
from datatypes.folding import strided_bytes
from datatypes.layout import run_divisor
from datatypes.matching import is_text_or_time, misreads, untyped
from datatypes.primitives import BYTE, PREDEFINED
from datatypes.signature import native_size

from .orders import as_order
from .recipes import items, padded, placed, strided

cnp.import_array()


@cython.freelist(1024)
cdef class Region:
    """Region(buffer, datatype=None, count=None, offset=0, *, order=None)
--

Bytes of a buffer in a given order, checked and compiled once for any number of moves.

Without a datatype, they are the elements of `buffer`, whatever its strides, in `order`: "C" (the
default), "F" or "K", as in `numpy.ravel`. With one, `buffer` must be contiguous, and they are
`count` items whose origin stands on its byte `offset`; without a count, one item, unless the buffer
is an array of them. A region keeps its buffer alive.
"""

    # `_origin` is the address of its buffer, or of an array's element 0. `_element` is the name of
    # its one predefined type, or None. A concat has neither a recipe nor an item of its own. Where
    # the item is a datatype that was laid over an array, `stored` is the array's dtype.

    def __init__(self, buffer, datatype=None, count=None, offset=0, *, order=None):
        if self._first is not None:
            raise TypeError("a Region cannot be changed; make a new one")
        count, offset = count if count is None else natural("count", count), integer("offset", offset)
        if datatype is None and (offset or (count is not None and count != 1)):
            raise ValueError(
                f"count={count} and offset={offset} need a datatype; or slice the array"
            )
        if datatype is not None and order is not None:
            raise ValueError(f"order={order!r} is for an array's elements, so takes no datatype")
        view = self.become(buffer, "C" if order is None else as_order(order), "buffer")
        if datatype is not None:
            datatype = as_datatype(datatype, "datatype")
            self.assign(items_in(self, view, datatype, 1 if count is None else count, offset))
            if count is None:
                check_single(datatype, view.block, offset)

    cdef assign(self, Region other):
        self._first, self._program, self._origin = other._first, other._program, other._origin
        self._recipe, self.item, self._element = other._recipe, other.item, other._element
        self.stored = other.stored

    cdef View become(self, source, order, name):
        """Stand for the elements of an array, and return its view."""
        cdef Pointer first = Pointer.__new__(Pointer)
        cdef View view = view_of(source, order, name, first)
        self._first, self._origin = first, first.address
        self._program, self._recipe = view.program, view.recipe
        first.address += view.offset
        self.item, self._element = view.dtype, view.element
        return view

    cdef make(self, Pointer origin, tuple recipe, item):
        offset, layout = placed(recipe)
        self._first, self._origin, self._program = origin + offset, origin.address, Program(layout)
        self._recipe, self.item = recipe, item
        self._element = sole(self._elements())

    @staticmethod
    def _of(origin, recipe, item):
        """The region that a recipe makes of the buffer at `origin`. Nothing is checked."""
        cdef Region region = Region.__new__(Region)
        region.make(origin, recipe, item)
        return region

    @staticmethod
    def _contiguous(first, nbytes):
        return Region._of(first, (items, BYTE, nbytes, 0), BYTE)

    def _made_from(self):
        """The arguments of `_of`, unless the region has parts."""
        return self._first + (self._origin - self._first.address), self._recipe, self.item

    def _as(self, kind):
        """The same region, as an instance of a subclass."""
        cdef Region other = kind.__new__(kind)
        other.assign(self)
        return other

    @property
    def size(self):
        """The number of packed bytes."""
        return self._program.size

    @property
    def _layout(self):
        return self._program.layout

    @property
    def _parts(self):
        """The regions of a concat, none of which is empty or has parts itself."""
        return (<Joined>self._program).regions if type(self._program) is Joined else ()

    @property
    def _item(self):
        """The dtype or the datatype that it is counted in."""
        return PREDEFINED[self._element or "BYTE"] if self.item is None else self.item

    def _elements(self):
        """The names of the predefined types in it."""
        if self.item is None:
            return frozenset().union(*[part._elements() for part in self._parts])
        return (self.item if isinstance(self.item, Datatype) else from_numpy(self.item))._elements

    def _contents(self):
        """Its items, each with the packed bytes that it makes up."""
        return [(part._item, part.size) for part in self._parts or [self]]

    def _stored(self):
        """The dtypes of the arrays that it lies in. None stands for any that is not known."""
        if self.item is None:
            return set().union(*[part._stored() for part in self._parts])
        return {self.item if isinstance(self.item, cnp.dtype) else self.stored}

    def _described(self):
        content = f"{len(self._parts)} messages" if self._parts else self._item
        return f"{self.size} bytes of {content} in {self._first.place}"

    def __repr__(self):
        return f"<Region of {self._described()}>"

    def __reduce__(self):
        raise TypeError("a Region holds an address, so it cannot be pickled or copied")


cdef Region items_in(Region memory, View view, datatype, count, offset):
    """`count` items from byte `offset` of a contiguous array, given as its region and its view."""
    if view.block < 0:
        raise BufferError(
            f"a datatype needs a contiguous buffer, got shape {view.recipe[1]} with strides "
            f"{view.recipe[2]}; pass the view alone, or the datatype with the whole array"
        )
    first, layout = place(datatype, count)
    cdef Region region = Region.__new__(Region)
    region._program, first = Program(layout), first + offset if layout.size else 0
    low, high = first + region._program.low, first + region._program.high
    if not (low >= 0 and high <= view.block):
        raise IndexError(
            f"{count} item(s) of {datatype} at offset {offset} reach from byte {low} to {high}, "
            f"outside a buffer of {view.block} bytes; change the count or the offset, or pass more"
        )
    region._first, region._origin = memory._first.shifted(first - view.offset), memory._origin
    region._recipe, region.item = (items, datatype, count, offset), datatype
    region._element, region.stored = sole(datatype._elements), view.dtype
    if datatype is view.datatype and untyped(view.dtype):  # the dtype says more
        region.item = view.dtype
    return region


cdef Region with_padding(Region records, datatype):
    """The records of an array or a `take` as they lie in memory, under a type for their bytes."""
    cdef Region region = Region.__new__(Region)
    cdef Program program = records._program
    recipe, itemsize = records._recipe, records.item.itemsize
    region._recipe, region.item = (padded, recipe, itemsize), datatype
    if recipe[0] is strided:
        offset, region._program = 0, strided_program(recipe[1], recipe[2], itemsize)
    elif type(program) is Gather:
        _, _, _, offset, _, entry = recipe
        region._program = (<Gather>program).of(strided_program(entry[1], entry[2], itemsize))
    else:
        offset, layout = placed(region._recipe)
        region._program = Program(layout)
        region._program.indexed, region._program.doubles_up = True, program.doubles_up
    region._origin = records._origin
    region._first = records._first.shifted(region._origin + offset - records._first.address)
    return region


@lru_cache(maxsize=256)
def strided_program(shape, strides, itemsize):
    return Program(strided_bytes(shape, strides, itemsize))


cdef check_single(datatype, nbytes, offset):
    """Refuse to take one item of a buffer where `[buffer, datatype]` could mean all of them."""
    if datatype.size and datatype.extent > 0:
        count = 1 + (nbytes - offset - datatype.true_lb - datatype.true_extent) // datatype.extent
        if count > 1 and not (datatype._arguments and (nbytes - offset) % datatype.extent):
            raise ValueError(
                f"the buffer holds {count} items of {datatype}, so the region needs a count; pass "
                f"count=1 for the first, or count={count} for all"
            )


cpdef check_writable(Region region, bint repeats=False):
    """Refuse a target that is read-only; or that overlaps itself, unless `repeats` are meant."""
    if region._first.readonly:
        raise BufferError(f"cannot write to read-only memory: {region!r}; pass a writable copy")
    if region._program.doubles_up and not repeats:
        raise ValueError(
            f"cannot write to a message that overlaps itself (a short stride, or a part given "
            f"twice?): {region!r}; give each element a place of its own, or combine with op="
        )


cpdef check_numbers(Region region):
    """Refuse to compute on elements as if they were of another type."""
    if region.item is None:
        for part in (<Joined>region._program).regions:
            check_numbers(part)
    elif isinstance(region.item, cnp.dtype) and not cnp.PyDataType_ISNUMBER(region.item):
        if is_text_or_time(region.item):
            raise TypeError(
                f"cannot compute on the strings or times of {region!r}. Times of one unit, none of "
                'which is NaT, can be passed as array.view("i8")'
            )
    elif region.stored is not None and region._element and misreads(region.item, region.stored):
        raise TypeError(
            f"cannot compute on elements of {region.stored} as {region.item}; leave the type out"
        )


def elements_of(Region region, groups, width_of, size=native_size, item=None):
    """Where each group of predefined types lies in a region, and among its packed bytes.

    `groups` maps a key to the names of some types; together they are all of the region's. The
    numbers of a key have `width_of(key)` bytes in memory, and an item has `size(item)` packed.
    An `item` that is given stands for the region's own.
    """
    item, found = item or as_datatype(region._item), {}
    for key, names in groups.items():
        if len(groups) == 1:
            # A list may name a view's bytes as any type, but no gap may lie within a number.
            if region._layout.compiled(run_divisor) % width_of(key):
                raise BufferError(
                    f"elements of {width_of(key)} bytes lie across the gaps of {region!r}"
                )
            packed = place(BYTE, region.size // (item.size or 1) * size(item))
            found[key] = region._first, region._layout, packed
            continue
        laid_out, packed = item._derived(only, frozenset(names), size)
        offset, layout = placed(region._recipe, laid_out)
        first = region._made_from()[0] + offset
        found[key] = first, layout, place(packed, region.size // item.size)
    return found
