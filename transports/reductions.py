"""One side of a reduction, whose operation must find the elements as it expects them."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

import convertor
from convertor.messages import as_region
from convertor.region import Region
from convertor.standin import SEND, StandIn, stand_in
from datatypes import Datatype, contiguous, to_mpi
from datatypes.coercion import as_datatype
from datatypes.datatype import sole
from datatypes.layout import Run
from datatypes.mpi_types import predefined_mpi_type

from .options import Options
from .sides import Side
from .wire import buffer_of


def reduced(comm: Options, message: Any, use: int, stream: Any, op: MPI.Op) -> Side:
    """A message to compute with, which is always in host memory, as a user's operation expects."""
    if not isinstance(op, MPI.Op):
        raise TypeError(f"op must be an MPI.Op, such as MPI.SUM, got {op!r}")
    region = as_region(message, comm._order)
    item, name = as_datatype(region._item), sole(region._elements())
    datatype = predefined_mpi_type(name)
    if op.is_predefined:
        # An array that has no MPI type counts as bytes, which Open MPI would add without a word.
        bitwise = op in (MPI.BAND, MPI.BOR, MPI.BXOR)
        if datatype is None or (name == "BYTE" and not bitwise and region._item is not item):
            raise TypeError(f"this MPI has no type to reduce {region!r} with")
        item = as_datatype(datatype)
    elif isinstance(message, list | tuple) and isinstance(message[-1], MPI.Datatype):
        datatype = message[-1]
    else:
        datatype = _kept(item)

    standin = stand_in(region, use, "C", False, None, stream)
    count = standin.nbytes // item.size if item.size else 0
    if item._placed == (0, Run(item.extent)):
        return Side([buffer_of(standin), count, datatype], standin, [(0, standin.nbytes)])
    spread = _Spread(standin, item, count, use)
    return Side([buffer_of(spread), count, datatype], spread, [(0, spread.nbytes)])


class _Spread(StandIn):
    """Items with their gaps, as an operation on pairs or records finds them in memory."""

    def __init__(self, packed: StandIn, item: Datatype, count: int, use: int) -> None:
        items = contiguous(count, item)
        before = max(0, -items.true_lb)
        # mpi4py shows a user's operation whole extents, the last one's padding included.
        after = max(0, items.true_lb + items.true_extent, items.extent)
        memory = np.zeros(before + after, np.uint8)
        self._packed, self._sends = packed, use & SEND
        self._region = Region(memory, items, 1, before)
        self.address, self.nbytes = memory.ctypes.data + before, len(memory) - before

    def ready(self) -> None:
        self._packed.ready()
        if self._sends:
            convertor.unpack(buffer_of(self._packed), self._region)

    def arrived(self, start: int, stop: int) -> None:
        convertor.pack(self._region, buffer_of(self._packed))
        self._packed.arrived(0, self._packed.nbytes)


@cache  # MPI may hold it, and a program reduces few types
def _kept(item: Datatype) -> MPI.Datatype:
    return to_mpi(item)
