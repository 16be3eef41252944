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

Shape = tuple[int, ...]


def check_elements(target: Contents, source: Contents, what: str) -> None:
    """Of two messages of one size, which errors call `what`."""
    if not contents_match(target, source):
        one, other = (", ".join({str(item): 0 for item, _ in side}) for side in (target, source))
        raise ValueError(
            f"the elements of {what} disagree: {one} and {other}; convert one with astype, or pass "
            'array.view("u1") to move its bytes as they are'
        )


def check_packed(message: Contents, dtype: np.dtype[Any], what: str) -> None:
    """Of a packed buffer, whose bytes are read as they lie."""
    if has_gaps(from_numpy(dtype)) and not all(is_bytes(item) for item, _ in message):
        raise ValueError(
            f"the fields of {what} do not lie in order without gaps: {dtype}; use `copy` for it"
        )
    check_elements(message, [(dtype, sum(nbytes for _, nbytes in message))], f"message and {what}")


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
