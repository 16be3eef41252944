"""`apply`: a step on new arrays, as a function of those that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor import copy
from convertor.memory.array import Array
from convertor.messages.allocating import dense_strides, new_array
from convertor.messages.arrays import as_array
from convertor.tables import Operation, checked_operation

from .reading import Reading

SUM = checked_operation("sum")

Strides = tuple[int, ...] | None  # None is C order for a new array, and the same order for a copy


class Library(NamedTuple):
    """How the arrays of an `apply` are made."""

    copy: Callable[[Any, Strides], Any]
    # For one of the plan's own arrays and its strides, whether it starts as zeros, and an array of
    # the caller's that lies on its device.
    new: Callable[[Array, Strides, bool, Any], Any]


class Application(NamedTuple):
    """What `apply` takes and returns, by the numbers of a plan's `own` arrays."""

    own: Reading
    given: range
    takes: str  # those, in words
    copies: bool = True  # the step writes them, so it gets copies
    made: range | None = None  # the results, or None if those are the copies
    zeroed: bool = False  # they start as zeros
    strides: Sequence[Strides] | None = None  # of each result, if the plan asks for any
    nesting: tuple[int, ...] | None = None  # the results come in lists of these lengths
    is_scatter: bool = False  # its transpose is the reverse sum, which need not zero anything

    @property
    def results(self) -> range:
        return self.given if self.made is None else self.made

    def check(self, given: Sequence[tuple[Sequence[int], Any]]) -> None:
        """Refuse arrays of these shapes and dtypes, if a step would. They need have no memory."""
        self.check_count(len(given))
        own = self.own.arrays()
        for number, (shape, dtype) in zip(self.given, given, strict=True):
            then = own[number]
            is_empty = self.made is not None and tuple(shape[:1]) == then.shape[:1] == (0,)
            if not is_empty and (tuple(shape), dtype) != (then.shape, then.dtype):
                raise ValueError(
                    f"array {number - self.given.start} has shape {tuple(shape)} and dtype {dtype},"
                    f" but the plan was made for shape {then.shape} and dtype {then.dtype}; a "
                    "pattern's `like` gives a plan for other fields"
                )

    def check_arrays(self, given: Sequence[Any]) -> None:
        self.check([each[1::2] for each in Reading(tuple(given), from_shapes=True).arrays()])

    def check_count(self, count: int) -> None:
        if count != len(self.given):
            raise ValueError(
                f"apply takes {self.takes}: {len(self.given)} array(s), but got {count}"
            )

    def run(self, plan: Any, given: Sequence[Any], library: Library) -> Sequence[Any]:
        """The results, in one list."""
        self.check_count(len(given))
        if self.made is None and self.strides is not None:
            self.check_arrays(given)
            given = list(map(library.copy, given, self.strides))
        elif self.copies:
            given = [library.copy(each, None) for each in given]
        if self.made is None:
            plan(given)
            return given
        own, made = self.own.arrays(), []
        for at, number in enumerate(self.made):
            strides = None if self.strides is None else self.strides[at]
            like = self._beside(number, at, given, plan)
            made.append(library.new(own[number], strides, self.zeroed, like))
        try:
            plan(*((given, made) if self.given.start < self.made.start else (made, given)))
        except ValueError:  # which counts the results among the arrays
            self.check_arrays(given)
            raise
        return made

    def _beside(self, number: int, at: int, given: Sequence[Any], plan: Any) -> Any:
        """The array whose library a result takes: its counterpart, or another on its device."""
        devices = self.own.devices
        for other in (at, *range(len(given))) if at < len(given) else range(len(given)):
            if devices[self.given[other]] is devices[number]:
                return given[other]
        return plan._given[number] if plan._given else given[at]


def two_sided(
    own: Reading, sources: int, is_reversed: bool, combining: tuple[Operation | None, bool]
) -> Application:
    """That of a plan whose arrays are so many `sources` and then its targets."""
    operation, zeroes_sends = combining
    if operation not in (None, SUM):
        raise ValueError(
            f"apply starts from zeros, so op must be a sum or none, not {operation.name!r}"
        )
    sides = range(sources), range(sources, own.count)
    is_scatter = not (is_reversed or operation)
    given, made = sides[is_reversed], sides[not is_reversed]
    takes = "only the side that is sent"
    return Application(own, given, takes, zeroes_sends, made, not is_scatter, is_scatter=is_scatter)


def nested(results: Sequence[Any], nesting: tuple[int, ...] | None) -> Any:
    """As `apply` returns them: one alone, several as a tuple, and none as None."""
    if nesting is not None:
        lists, start = [], 0
        for length in nesting:
            lists.append(list(results[start : start + length]))
            start += length
        results = lists
    return results[0] if len(results) == 1 else tuple(results) if len(results) else None


def _copy(array: Any, strides: Strides) -> Any:
    if strides is None:
        if isinstance(array, np.ndarray):
            return array.copy("K")
        strides = dense_strides(as_array(array, "an array"))
    result = new_array(array, tuple(array.shape), strides)
    copy(result, array)
    return result


def _new(own: Array, strides: Strides, zeroed: bool, like: Any) -> Any:
    return new_array(like, own.shape, strides, zeroed, own.dtype)


THE_CALLERS = Library(_copy, _new)  # each array's own library
