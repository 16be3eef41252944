"""How a region's layout is made. A layout forgets element types, and a recipe does not.

A recipe is one of the functions below and all its arguments but the last, `item`. That is None for
the region itself, or a type for just those bytes of each item. It holds no address, so it can be
pickled, and its result counts from the start of the region's buffer.
"""

from typing import Any

import numpy as np

from datatypes import BYTE, Datatype, contiguous, folding, from_numpy
from datatypes.datatype import place
from datatypes.folding import Placed
from datatypes.layout import DeviceIndices, Indexed, Indices

Recipe = tuple[Any, ...]
Numbers = tuple[int, ...]


def placed(recipe: Recipe, item: Datatype | None = None) -> Placed:
    result: Placed = recipe[0](*recipe[1:], item)
    return result


def strided(
    shape: Numbers, strides: Numbers, dtype: np.dtype[Any], item: Datatype | None
) -> Placed:
    """An array's elements in C order, without the padding of records."""
    if item is None and dtype.names is None:
        return Placed(0, folding.strided_bytes(shape, strides, dtype.itemsize))
    offset, record = (item or from_numpy(dtype))._placed
    return Placed(offset, folding.strided(shape, strides, record))


def items(datatype: Datatype, count: int, offset: int, item: Datatype | None) -> Placed:
    """`count` items whose origin stands on byte `offset`."""
    return place(item or datatype, count).shifted(offset)


def named(recipe: Recipe, _: Datatype | None) -> Placed:
    """Another recipe's bytes, under a type that says nothing of where they lie."""
    return placed(recipe)


def padded(recipe: Recipe, itemsize: int, _: Datatype | None) -> Placed:
    """Another recipe's records, with their padding."""
    return placed(recipe, contiguous(itemsize, BYTE))


def taken(
    shape: Numbers,
    strides: Numbers,
    offset: int,
    chosen: Indices | tuple[int, int] | tuple[DeviceIndices, int, int],
    entry: Recipe,
    item: Datatype | None,
) -> Placed:
    """Entries from `offset` on, repeated over the axes that come before the indexed one.

    They are `chosen` by displacements; by a count and a stride; or by indices on a device, with
    the length and the stride of their axis.
    """
    first, child = placed(entry, item)
    if isinstance(chosen, np.ndarray):
        layout = folding.table(chosen, child).layout
    elif len(chosen) == 2:
        layout = folding.repeat(*chosen, child)
    else:
        indices, length, stride = chosen
        layout = Indexed(indices, length, stride, child) if child.size else child
    return Placed(first, folding.strided(shape, strides, layout)).shifted(offset)
