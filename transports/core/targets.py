"""The place in another rank's window that a one-sided call reads or writes."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from convertor.messages import recipes
from convertor.messages.parsing import as_count, as_region, dtype_of, is_type, type_of
from datatypes import Datatype, views
from datatypes.coercion import as_datatype
from datatypes.matching import Item, are_alike, elements_match, pair_for

from .argument import Argument


class Target(NamedTuple):
    displacement: int
    count: int  # type: ignore[assignment]
    datatype: Datatype
    is_view: bool = False


def is_plain(target: Any) -> bool:
    """Whether mpi4py reads it: a displacement, or one with a count and a type of its own."""
    if isinstance(target, list | tuple):
        return len(target) != 3 or isinstance(target[2], MPI.Datatype | str)
    if isinstance(target, np.ndarray):
        return target.ndim == 0 and target.base is None
    return target is None or isinstance(target, int | np.generic)


def target_of(win: Any, given: Any, message: Any, origin: Argument, op: MPI.Op | None) -> Target:
    """The target of a call on the message `origin`, with the `op` that it computes, if any.

    As in mpi4py, the count and the type are the origin's unless they are given.
    """
    item: Item = origin.region._item if (dtype := dtype_of(origin.region)) is None else dtype
    if isinstance(message, list | tuple) and is_type(message[-1]):
        item = type_of(message[-1])
    if not (is_plain(given) or isinstance(given, list | tuple)):
        return _of_view(win, given, item, op)

    fields = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if len(fields) > 3:
        raise ValueError(f"a target is (displacement, count, type), got {len(fields)} items")
    datatype = _as_items(item, op)
    count = origin.nbytes // (datatype.size or 1)
    if len(fields) > 1:
        count = as_count("the target's count", fields[1])
    if len(fields) > 2:
        _check(item, datatype := type_of(fields[2]), op)
    return Target(
        as_count("the target's displacement", fields[0]) if fields else 0, count, datatype
    )


def _of_view(win: Any, view: Any, item: Item, op: MPI.Op | None) -> Target:
    """The type holds the view's offset in bytes, so the ranks' displacement units play no part."""
    if win.flavor == MPI.WIN_FLAVOR_DYNAMIC:
        raise ValueError("a dynamic window takes no view as a target; give an address")
    region = as_region(view, win._options.order, "target")
    if region._parts or region._recipe[0] is not recipes.strided:
        raise TypeError(f"target must be a view or (displacement, count, type), got {region!r}")
    _, shape, strides, dtype = region._recipe
    base, size, _ = win.attrs
    first, program = region._first.address - base, region._program
    if region.size and not (first + program.low >= 0 and first + program.high <= size):
        raise ValueError(f"the target lies outside this rank's window memory: {region!r}")
    if op is None and program.doubles_up:
        raise ValueError(f"the target overlaps itself: {region!r}")
    _check(item, dtype, op)
    offset = region._origin - base if region.size else 0
    return Target(0, 1, _strided(shape, strides, _as_items(dtype, op), offset), is_view=True)


_strided = lru_cache(maxsize=256)(views.strided)


def _as_items(item: Item, op: MPI.Op | None) -> Datatype:
    """The type of the target's items, which for MINLOC and MAXLOC must be one of MPI's pairs."""
    datatype = as_datatype(item)
    if op not in (MPI.MINLOC, MPI.MAXLOC):
        return datatype
    pair = pair_for(datatype)
    if pair is None or (pair._placed, pair.extent) != (datatype._placed, datatype.extent):
        raise TypeError(f"the target must hold aligned pairs of a value and an int32, got {item}")
    return pair


def _check(origin: Item, target: Item, op: MPI.Op | None) -> None:
    if not (elements_match if op is None else are_alike)(origin, target):
        raise ValueError(f"the elements of origin and target disagree: {origin} and {target}")
