"""MPI's rules for the size and bounds of a derived type."""

from collections.abc import Iterable
from typing import NamedTuple

from .arguments import fitting


class Bounds(NamedTuple):
    size: int = 0
    lb: int = 0
    ub: int = 0
    true_lb: int = 0
    true_ub: int = 0
    alignment: int = 1
    sticky: bool = False  # lb and ub were set outright, and outrank those of other members

    def resized(self, lb: int, extent: int) -> "Bounds":
        return self._replace(lb=lb, ub=lb + extent, sticky=True).checked()

    def checked(self) -> "Bounds":
        fitting("the size", self.size)
        for kind, low, high in ("", self.lb, self.ub), ("true ", self.true_lb, self.true_ub):
            fitting(f"the {kind}lower bound", low)
            fitting(f"the {kind}upper bound", high)
            fitting(f"the {kind}extent", high - low)
        return self


class Member(NamedTuple):
    """Items of one type, with their origins from `lowest` to `highest`."""

    bounds: Bounds
    items: int = 1
    lowest: int = 0
    highest: int = 0

    def repeated(self, count: int, stride: int) -> "Member":
        last = (count - 1) * stride
        lowest, highest = self.lowest + min(0, last), self.highest + max(0, last)
        return Member(self.bounds, self.items * count, lowest, highest)

    def shifted(self, distance: int) -> "Member":
        return self._replace(lowest=self.lowest + distance, highest=self.highest + distance)


def enclosing(members: Iterable[Member]) -> Bounds:
    """The bounds of a type made of `members`, in Python integers so that nothing wraps."""
    present = [member for member in members if member.items]
    if not present:
        return Bounds()
    filled = [member for member in present if member.bounds.size]
    sticky = [member for member in present if member.bounds.sticky]

    alignment = max(member.bounds.alignment for member in present)
    lb = min(member.lowest + member.bounds.lb for member in sticky or present)
    ub = max(member.highest + member.bounds.ub for member in sticky or present)
    return Bounds(
        size=sum(member.items * member.bounds.size for member in filled),
        lb=lb,
        ub=ub if sticky else ub + (lb - ub) % alignment,
        true_lb=min((member.lowest + member.bounds.true_lb for member in filled), default=0),
        true_ub=max((member.highest + member.bounds.true_ub for member in filled), default=0),
        alignment=alignment,
        sticky=bool(sticky),
    ).checked()
