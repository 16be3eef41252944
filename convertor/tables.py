"""What a plan needs of the convertor: its messages as copies, and those as instructions."""

import numbers
from collections.abc import Sequence
from math import gcd, isfinite
from typing import Any

import numpy as np

from datatypes.layout import Run

from .memcpy.copies import Arithmetic, Copy, Queueing, Side
from .memcpy.instructions import Call, Fragments, Instruction, Step
from .memcpy.lowering import fragments, instructions, moves_in_fragments
from .memcpy.operations import OPERATIONS, Operation, computed_as, dtype_for
from .messages.region import Region, check_numbers
from .packing.accumulating import checked_operation, elements_by_type

__all__ = [
    "Arithmetic",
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
    "copies_between",
    "copies_of_zeros",
    "fragments",
    "instructions",
    "moves_in_fragments",
    "parts_of",
    "scaling",
    "sole_element",
]

PRODUCT, SUM = OPERATIONS["prod"], OPERATIONS["sum"]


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
        bits = np.dtype(f"u{gcd(dtype.alignment, 8)}")
        copies.append(Copy(side, side, 0, layout.size, Arithmetic(bits, "bxor")))
    return copies
