"""Any host message as a derived type, for a one-sided call whose end we may never hear of."""

from mpi4py import MPI

from datatypes import Datatype, contiguous, hindexed, hvector, to_mpi
from datatypes.layout import Layout, Repeat, Run
from datatypes.primitives import PREDEFINED
from datatypes.runs import runs_between

from .wire import Owned


def described(layout: Layout, element: str, start: int, stop: int) -> MPI.Datatype:
    """The type of a layout's packed bytes from `start` to `stop`, which are whole elements."""
    return Owned(to_mpi(_as_datatype(layout, PREDEFINED[element], start, stop)))


def _as_datatype(layout: Layout, item: Datatype, start: int, stop: int) -> Datatype:
    if stop - start == layout.size:
        if isinstance(layout, Run):
            return contiguous(layout.size // item.size, item)
        if isinstance(layout, Repeat) and layout.child.size % item.size == 0:
            child = _as_datatype(layout.child, item, 0, layout.child.size)
            return hvector(layout.count, 1, layout.stride, child)
    offsets, lengths = runs_between(layout, start, stop, stop - start)
    return hindexed(lengths // item.size, offsets, item)
