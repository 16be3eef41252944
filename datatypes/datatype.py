"""A datatype: its description, its bounds and its compiled layout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np

from .arguments import natural
from .bounds import Bounds, Member, enclosing
from .folding import Placed
from .layout import Run, segments
from .value import Value

# Far above real use, and low enough that no walk of the tree meets Python's recursion limit.
MAX_DEPTH = 128

# How much of a description `repr` shows.
SHOWN_ITEMS, SHOWN_TYPES = 8, 32


@dataclass(frozen=True, eq=False, repr=False)
class Datatype(Value):
    """Which bytes make up one item, and in which order they travel.

    Datatypes are immutable values. Two are equal when they were built the same way.
    """

    _name: str  # of the predefined type, or of the constructor
    _arguments: tuple[Any, ...]  # the constructor's, checked
    _bounds: Bounds
    _placed: Placed
    _depth: int = field(init=False)
    _elements: frozenset[str] = field(init=False)  # the names of the predefined types inside

    def __post_init__(self) -> None:
        bases = self._bases()
        # A record is a resized struct, which users count as one level.
        is_level = self._name != "resized" or bases[0]._name == "resized"
        depth = max((base._depth + is_level for base in bases), default=0)
        if depth > MAX_DEPTH:
            raise too_deep(f"{depth} levels")
        inside = [base._elements for base in bases] if self._arguments else [{self._name}]
        object.__setattr__(self, "_depth", depth)
        object.__setattr__(self, "_elements", frozenset().union(*inside))

    @property
    def size(self) -> int:
        """The bytes of data in one item."""
        return self._bounds.size

    @property
    def lb(self) -> int:
        """The lower bound."""
        return self._bounds.lb

    @property
    def extent(self) -> int:
        """The distance from one item to the next."""
        return self._bounds.ub - self._bounds.lb

    @property
    def true_lb(self) -> int:
        """The offset of the lowest byte of data."""
        return self._bounds.true_lb

    @property
    def true_extent(self) -> int:
        """The span from the lowest byte of data to the highest."""
        return self._bounds.true_ub - self._bounds.true_lb

    def segments(self, count: SupportsIndex = 1) -> Iterator[tuple[int, int]]:
        """Lazy (offset, length) pairs of `count` items, in pack order, touching runs merged."""
        offset, layout = place(self, natural("count", count))
        return segments(layout, offset)

    def _parts(self) -> tuple[object, ...]:
        return self._name, self._arguments

    def _bases(self) -> list[Datatype]:
        parts = (each if isinstance(each, tuple) else (each,) for each in self._arguments)
        return [part for each in parts for part in each if isinstance(part, Datatype)]

    def __repr__(self) -> str:
        budget = iter(range(SHOWN_TYPES))

        def show(part: object) -> str:
            match part:
                case Datatype(_arguments=()):
                    return part._name
                case Datatype() if next(budget, None) is None:
                    return f"{part._name}(...)"
                case Datatype():
                    return f"{part._name}({', '.join(map(show, part._arguments))})"
                case tuple() | np.ndarray():
                    more = f", ... {len(part)} in all" if len(part) > SHOWN_ITEMS else ""
                    return f"[{', '.join(map(show, part[:SHOWN_ITEMS]))}{more}]"
            return repr(part) if isinstance(part, str) else str(part)

        return show(self)


def sole(elements: frozenset[str]) -> str | None:
    """The one predefined type among these, if there is just one."""
    return next(iter(elements)) if len(elements) == 1 else None


def has_gaps(datatype: Datatype) -> bool:
    """Whether consecutive items are anything but one run of bytes."""
    offset, layout = datatype._placed
    return not (offset == 0 and type(layout) is Run and layout.size == datatype.extent)


def block(datatype: Datatype, count: int) -> Member:
    """`count` consecutive items, as a member of a larger type."""
    return Member(datatype._bounds).repeated(count, datatype.extent)


def place(datatype: Datatype, count: int) -> Placed:
    """The layout of `count` consecutive items."""
    if count == 1:
        return datatype._placed
    enclosing([block(datatype, count)])  # refuses what would wrap 64 bits
    return datatype._placed.repeated(count, datatype.extent)


def members_first(datatype: Datatype) -> Iterator[Datatype]:
    """Each type in it once, after all that it is made of. A loop over these needs no recursion."""
    seen, path = set[int](), [(datatype, iter(datatype._bases()))]
    while path:
        if (base := next(path[-1][1], None)) is None:
            yield path.pop()[0]
        elif id(base) not in seen:
            seen.add(id(base))
            path.append((base, iter(base._bases())))


def too_deep(got: str) -> ValueError:
    return ValueError(f"datatypes nest at most {MAX_DEPTH} deep, got {got}; flatten some of them")
