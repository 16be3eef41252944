"""The place in another rank's window that a one-sided call reads or writes."""

cimport cython
cimport numpy as cnp

from convertor.messages.parsing cimport as_count, as_region, dtype_of, named_type, type_of
from convertor.messages.region cimport Region

from .reductions cimport LOCATING
from .wire cimport Unit, unit_of

from functools import lru_cache
from itertools import accumulate

import numpy as np
from mpi4py import MPI

from convertor.messages import recipes
from datatypes import resized, struct, views
from datatypes.coercion import as_datatype
from datatypes.datatype import sole
from datatypes.matching import aligned_pair_for, are_alike, elements_match
from datatypes.mpi_types import complex_part
from datatypes.signature import members

from .wire import mpi_type

cnp.import_array()


@cython.final
cdef class Items:
    """MPI's `datatype` for a target's items, and the `packed` one that the origin's bytes get.

    The two have the same elements, as an accumulation demands, whatever the origin calls its own.
    If it `is_split`, they are the reals that complex numbers consist of.
    """

    def __init__(self, item):
        cdef Unit unit = unit_of(sole(item._elements))
        self.is_split = unit.is_basic and complex_part(item) is not None
        if self.is_split:
            unit = unit_of(complex_part(item))
        self.datatype, self.size = mpi_type(item), item.size
        self.packed, self.packed_size = unit.datatype, unit.size
        if not unit.is_basic and self.size:
            self.packed, self.packed_size = mpi_type(item._derived(_without_gaps)), self.size


def _without_gaps(datatype):
    blocks = members(datatype)
    if not blocks:
        return datatype
    starts = [0, *accumulate([count * member.size for count, member in blocks])]
    types = [member._derived(_without_gaps) for _, member in blocks]
    return resized(0, datatype.size, struct([count for count, _ in blocks], starts[:-1], types))


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Target:
    """So many `items` at a displacement."""


cdef bint is_plain(target) except -1:
    """Whether mpi4py reads it: a displacement, or one with a count and a type of its own."""
    if target is None or isinstance(target, int):
        return True
    if isinstance(target, (list, tuple)):
        return len(target) != 3 or isinstance(target[2], (str, MPI.Datatype))
    if cnp.PyArray_Check(target):
        return cnp.PyArray_NDIM(target) == 0 and target.base is None
    return isinstance(target, np.generic)


cdef Target target_of(win, given, message, Argument origin, op):
    """The target of a call on the message `origin`, with the `op` that it computes, if any.

    As in mpi4py, the count and the type are the origin's unless they are given.
    """
    if (item := named_type(message)) is not None:
        item = type_of(item)
    elif (item := dtype_of(origin.packer.region)) is None:
        item = origin.packer.region._item
    cdef bint computes = op is not None, locates = computes and op in LOCATING
    cdef Target target = Target.__new__(Target)
    if not (isinstance(given, (list, tuple)) or is_plain(given)):
        # The type holds the view's offset in bytes, so displacement units play no part.
        recipe, offset = place_of(win, given)
        target.displacement, target.is_view = 0, True
        if 0 in recipe[1]:  # an empty type has no elements that MPI could compute on
            target.items, target.count = _of_items(item, recipe[3], computes, locates), 0
        else:
            target.items, target.count = _of_view(item, recipe, offset, computes, locates), 1
        return target

    fields = given if isinstance(given, (list, tuple)) else () if given is None else (given,)
    if len(fields) > 3:
        raise ValueError(f"a target is (displacement, count, type), got {len(fields)} items")
    target.displacement = as_count("the target's displacement", fields[0]) if fields else 0
    named = type_of(fields[2]) if len(fields) > 2 else item
    target.items = _of_items(item, named, computes, locates)
    if len(fields) > 1:
        target.count = as_count("the target's count", fields[1])
    else:
        target.count = origin.nbytes // (target.items.size or 1)
    return target


cdef tuple place_of(win, view):
    """The recipe of a view of this rank's window memory, and the offset of its element 0 there."""
    if win.flavor == MPI.WIN_FLAVOR_DYNAMIC:
        raise ValueError("a dynamic window takes no view as a target; give an address")
    cdef Region region = as_region(view, win._options.order, "target")
    if region._recipe is None or region._recipe[0] is not recipes.strided:
        raise TypeError(f"target must be a view or (displacement, count, type), got {region!r}")
    if not region._program.size:
        return region._recipe, 0
    cdef int64_t base, size
    base, size, _ = win.attrs
    cdef int64_t first = region._first.address - base
    if first + region._program.low < 0 or first + region._program.high > size:
        raise ValueError(f"the target lies outside this rank's window memory: {region!r}")
    if region._program.doubles_up:
        raise ValueError(f"the target overlaps itself: {region!r}")
    return region._recipe, region._origin - base


@lru_cache(maxsize=256, typed=True)
def _of_view(origin, recipe, offset, computes, locates):
    _, shape, strides, dtype = recipe
    return Items(views.strided(shape, strides, checked(origin, dtype, computes, locates), offset))


@lru_cache(maxsize=256, typed=True)
def _of_items(origin, item, computes, locates):
    return Items(checked(origin, item, computes, locates and item is origin))


cdef checked(origin, item, bint computes, bint locates):
    """The type of a target's item. If the operation `locates`, it is one of MPI's pairs."""
    if not (are_alike if computes else elements_match)(origin, item):
        raise ValueError(f"the elements of origin and target disagree: {origin} and {item}")
    if not locates:
        return as_datatype(item)
    if (pair := aligned_pair_for(item)) is None:
        raise TypeError(f"the target must hold aligned pairs of a value and an int32, got {item}")
    return pair
