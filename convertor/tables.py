"""What a plan needs of the convertor: its messages as copies, and those as instructions."""

import numbers
from collections.abc import Sequence
from functools import lru_cache
from math import gcd, isfinite
from typing import Any

import numpy as np

from datatypes import from_numpy
from datatypes.layout import Run

from .memcpy.copies import Arithmetic, BoxCopies, Boxes, Copy, Queueing, Side
from .memcpy.lowering import fragments, instructions, moves_in_fragments, takes_box_copies
from .memcpy.operations import OPERATIONS, Operation, computed_as, dtype_for
from .memcpy.registry import modules
from .memory.pointer import Pointer
from .messages.region import Region, check_numbers
from .moves.instructions import Call, Fragments, Instruction, Step
from .packing.accumulating import checked_operation, elements_by_type

__all__ = [
    "Arithmetic",
    "BoxCopies",
    "Boxes",
    "Call",
    "Copy",
    "Fragments",
    "Instruction",
    "Operation",
    "Queueing",
    "Side",
    "Step",
    "checked_operation",
    "checked_scale",
    "combining",
    "copies_between",
    "copies_of_zeros",
    "fragments",
    "instructions",
    "is_bundled",
    "load_modules",
    "moves_in_fragments",
    "packed_size",
    "parts_of",
    "scaling",
    "side_of",
    "sole_element",
    "takes_box_copies",
    "unowned",
    "zeroing",
]

PRODUCT, SUM = OPERATIONS["prod"], OPERATIONS["sum"]


def load_modules() -> None:
    """Search for other packages' memcpy modules now. It reads the disk, and peers would wait."""
    modules()


def checked_scale(scale: Any) -> int | float:
    """A real number of any library, as Python's."""
    if type(scale) is int:
        return scale
    if getattr(scale, "shape", None) == ():
        scale = scale.item()
    if isinstance(scale, bool) or not isinstance(scale, numbers.Real):
        raise TypeError(f"the scale must be a real number, got {scale!r}")
    if isinstance(scale, numbers.Integral):
        return int(scale)
    if not isfinite(scale):
        raise ValueError(f"the scale must be finite, got {scale}")
    return float(scale)


def parts_of(region: Region) -> Sequence[Region]:
    """The regions of a message that each lie in one buffer. None of them is empty."""
    return region._parts or [region] * (region.size > 0)


def unowned(first: Pointer) -> Pointer:
    """A pointer into one of a step's arrays, which does not keep it.

    Where a copy needs more than an address, the owner only says so, and `Step.pointer` finds that.
    """
    if first.device is None:
        return Pointer(None, first.address)
    if first.device.flat:
        return Pointer(None, first.address, first.device, False, "lasting")
    return Pointer(Step, first.address, first.device, False, first.producer)


@lru_cache(maxsize=256)
def packed_size(dtype: np.dtype[Any]) -> int:
    """That of an element, without the padding of a record."""
    return from_numpy(dtype).size


def side_of(region: Region, base: int) -> Side:
    """A region in one buffer, which moves with the array `base`."""
    return Side(region._layout, region._first, base)


def sole_element(region: Region) -> str | None:
    """The name of the one predefined type that a region is made of, if it has only one."""
    return region._element


def scaling(region: Region, scale: int | float) -> Arithmetic | None:
    """The arithmetic that multiplies a region's elements, or None for a scale of 1."""
    if scale == 1:
        return None
    is_record = isinstance(region._item, np.dtype) and region._item.names
    try:
        check_numbers(region)
        dtype = None if is_record else dtype_for(PRODUCT, region._element or "")
    except TypeError:
        dtype = None
    if dtype is None:
        raise TypeError(f"only numbers of one type, in native byte order, take a scale: {region!r}")
    elements_by_type(region, PRODUCT)  # which refuses elements that lie across gaps
    real = computed_as("scale", dtype)
    if real.kind == "u":
        if scale != int(scale):
            raise ValueError(f"a message of {dtype} needs a whole scale, got {scale}")
        scale = int(scale) % (1 << 8 * real.itemsize)
    with np.errstate(over="ignore"):
        factor = np.array(scale, real)
    if not np.isfinite(factor):
        raise ValueError(f"the scale {scale} is too large for a message of {dtype}")
    return Arithmetic(dtype, None, factor.tobytes())


def copies_between(
    region: Region,
    target: Side,
    source: Side,
    operation: Operation | None,
    scaled: Arithmetic | None,
    cluster: int,
) -> list[Copy]:
    """The copies of `source` into a region, which lies at `target`: one for each type of element.

    The source is contiguous, unless there is no operation or only one type.
    """
    if operation is None:
        return [Copy(target, source, 0, region.size, scaled, cluster)]
    factor = scaled.factor if scaled else None
    if region._element:
        arithmetic = Arithmetic(dtype_for(operation, region._element), operation.name, factor)
        return [Copy(target, source, 0, region.size, arithmetic, cluster)]
    assert isinstance(source.layout, Run)
    copies = []
    for dtype, first, layout, where in elements_by_type(region, operation):
        sides = target.within(first.address - region._first.address, layout), source.within(*where)
        copies.append(Copy(*sides, 0, layout.size, Arithmetic(dtype, operation.name), cluster))
    return copies


def copies_of_zeros(region: Region, target: Side) -> list[Copy]:
    """The copies that zero a region of numbers, each of which it has only once."""
    copies = []
    for dtype, first, layout, _ in elements_by_type(region, SUM):
        side = target.within(first.address - region._first.address, layout)
        copies.append(Copy(side, side, 0, layout.size, zeroing(dtype)))
    return copies


def zeroing(dtype: np.dtype[Any]) -> Arithmetic:
    """The arithmetic by which a copy of some numbers onto themselves leaves zeros."""
    return Arithmetic(np.dtype(f"u{gcd(dtype.alignment, 8)}"), "bxor")


@lru_cache(maxsize=256)
def is_bundled(dtype: np.dtype[Any], operation: Operation | None) -> bool:
    """Whether `BoxCopies` serve a dtype: it has no padding, and only one type for an operation.

    It raises if the operation is not defined for it.
    """
    element = Region(np.zeros((), dtype))
    checked_operation(operation and operation.name, element)
    return element.size == dtype.itemsize and not (operation and element._element is None)


@lru_cache(maxsize=256)
def combining(dtype: np.dtype[Any], operation: Operation | None) -> Arithmetic | None:
    """The arithmetic of an operation on a dtype that `is_bundled`."""
    if operation is None:
        return None
    return Arithmetic(dtype_for(operation, Region(np.zeros((), dtype))._element), operation.name)
