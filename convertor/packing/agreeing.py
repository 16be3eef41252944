"""Refuses to take one kind of element, or one shape, for another. Nothing is ever converted."""

import math
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from datatypes import from_numpy
from datatypes.datatype import has_gaps
from datatypes.matching import Contents, contents_match, is_bytes

from ..messages.region import Region

Shape = tuple[int, ...]


def check_elements(target: Region, source: Region) -> None:
    """Of the two sides of a copy."""
    if not contents_match(target._contents(), source._contents()):
        _refuse_unless_stored_alike(target, source._contents(), source._stored(), "dst and src")


def check_as_packed(message: Region, dtype: np.dtype[Any], name: str) -> None:
    """Of a packed buffer, whose bytes are read as they lie."""
    ours, theirs = message._contents(), Contents([(dtype, message.size)])
    if has_gaps(from_numpy(dtype)) and not all(is_bytes(item) for item, _ in ours):
        raise ValueError(
            f"the fields of {name} do not lie in order without gaps: {dtype}; use `copy` for it"
        )
    if not contents_match(ours, theirs):
        _refuse_unless_stored_alike(message, theirs, {dtype}, f"message and {name}")


def _refuse_unless_stored_alike(
    target: Region, source: Contents, stored: set[np.dtype[Any] | None], what: str
) -> None:
    """Between arrays of one kind of number, a datatype that lies over them changes nothing."""
    dtype, *others = target._stored() | stored
    if others or dtype is None or is_bytes(dtype) or dtype.names:
        sides = target._contents(), source
        one, other = (", ".join({str(item): 0 for item, _ in side}) for side in sides)
        raise ValueError(
            f"the elements of {what} disagree: {one} and {other}; convert one with astype, or pass "
            'array.view("u1") to move its bytes as they are'
        )


@lru_cache(maxsize=256)
def check_shapes(target: Shape, source: Shape, nbytes: int, what: str) -> None:
    """Of two arrays of `nbytes`. A flat one goes with any."""
    # An element of the one may be the last axis of the other, as a complex number is two reals.
    element = nbytes // min(math.prod(target), math.prod(source))
    one, other = (
        {nbytes // count for count in accumulate(shape, mul) if 1 < count < nbytes // element}
        for shape in (target, source)
    )
    if one and other and one != other:
        raise ValueError(
            f"the shapes of {what} disagree: {target} and {source}; transpose or reshape one, or "
            "pass Region(array) to take its elements as one row"
        )
