"""`route`: copies of rows that go out to other ranks, and results that come back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from convertor.memory.array import contiguous
from convertor.memory.device import Device
from convertor.memory.pointer import Pointer
from convertor.memory.pool import scratch
from convertor.tables import is_bundled

from ..plans.application import Application, two_sided
from ..plans.arrays import NamedArrays
from ..plans.channel import as_via, streams_by_device
from ..plans.opening import Choices, open_table
from ..plans.public import Combining, Plan
from ..plans.reading import Reading
from ..plans.table import Table
from .asking import Asker, asker_of, connected, options_of
from .fields import Direction, Fields
from .forms import Form
from .graph import Cells, Graph
from .manifest import Manifest
from .outlines import outline_of
from .pattern import FORWARDS
from .pieces import FieldPieces
from .rows import RowCells, has_repeats
from .shipment import Parcel
from .shipper import Shipper


class RoutePlan(Plan):
    """The plan of a `route`."""

    __slots__ = ()

    @property
    def count(self) -> int:
        """The number of rows that the route brings to this rank, which its results have."""
        route: Any = self._made_from()
        return int(route.arriving)


def route(
    comm: Any,
    destinations: Any,
    *arrays: Any,
    rows: Any = None,
    drop: bool = False,
    stream: Any = None,
    via: str | None = None,
) -> RoutePlan:
    """A plan that sends a copy of row `rows[k]` of each array to rank `destinations[k]`.

    By default that is row k. With `drop`, a negative destination drops its row. `plan.count` rows
    will arrive, in order of source rank and then of k. `plan.apply(*arrays)` returns them, and
    `plan(*arrays, *results)` writes them into arrays of the caller's. The call is collective.
    """
    asker = asker_of(comm)
    number = asker.context.new_number()
    with Manifest(asker) as manifest:
        choices = Choices(options_of(comm), stream, as_via(via))
        manifest.read(f"route with via={choices.via!r}", arrays, from_shapes=True)
        streams_by_device(set(manifest.reading.devices), stream)
        manifest.group(destinations, rows, drop, False)
    graph = manifest.departures, manifest.arrivals, manifest.length, manifest.count
    return Route(asker, choices, number, *graph, FORWARDS).of(manifest).plan()


class Kind(NamedTuple):
    """What an array has in common with its result."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of a row
    device: Device | None


class Route(NamedTuple):
    """The `Origin` of a route's plan, whose arrays are those that are sent and then the results."""

    asker: Asker
    choices: Choices
    number: int  # the same on all ranks, and for no other pattern of the communicator
    departures: list[Parcel]  # as in a `Manifest`
    arrivals: list[Parcel]
    length: int  # of the arrays that are sent
    arriving: int  # and of the results
    direction: Direction
    kinds: Sequence[Kind] = ()
    connected: Any = None  # as in a `Shipment`

    def of(self, manifest: Manifest) -> Route:
        """The same for the arrays that all ranks have read. This is collective."""
        connects = manifest.is_on_devices and self.choices.via is None
        comm = connected(self.asker, self.choices.options) if connects else None
        return Route(*self[:-2], _kinds(manifest.reading), comm)

    def plan(self) -> RoutePlan:
        """Links take longer to open than many steps save, so only `via` asks for them."""
        is_linked = self.choices.via is not None
        own = self._stand_ins(scratch if is_linked else None)
        is_reversed, (_, zeroes_sends) = self.direction
        written = [
            n for n in range(own.count) if zeroes_sends or (2 * n < own.count) == is_reversed
        ]
        arrays = NamedArrays(own, written)
        if is_linked:
            table = self._linked_table(arrays)
        else:
            shipper = Shipper(self, own)
            table = Table(self, shipper, arrays, shipper.place)
        arrays.disown()
        plan: RoutePlan = RoutePlan()
        plan._prepare(table)
        return plan

    def _stand_ins(self, allocate: Callable[[Device | None, int], Pointer] | None) -> Reading:
        """Contiguous arrays for a table to be made on. Without memory, they only lie apart."""
        arrays, address = [], 0
        for length in self.length, self.arriving:
            for dtype, shape, device in self.kinds:
                nbytes = length * prod(shape) * dtype.itemsize
                first = allocate(device, nbytes) if allocate else Pointer(None, address, device)
                arrays.append(contiguous(first, (length, *shape), dtype))
                address += nbytes
        return Reading(tuple(arrays))

    def _linked_table(self, arrays: NamedArrays) -> Table:
        count, context = len(self.kinds), self.asker.context
        fields = Fields((Form("arrays", count, 1), Form("results", count, 1)), (), arrays.own)
        sides = (
            {each.rank: each.rows for each in side} for side in (self.departures, self.arrivals)
        )
        cells: list[Cells] = [RowCells(*sides)] * count
        graph = Graph.of(self.number, fields, [(0,)] * count, cells)
        with context.gathering() as gathering:
            gathering.tells = outline_of(fields, graph.axes, self.direction, {})

        def pieces() -> tuple[Any, FieldPieces]:
            return self, FieldPieces(context, fields, graph, self.direction, gathering.told)

        return open_table(context, self.choices, arrays, pieces)

    def reversed(self, plan: Plan, op: Any, is_adjoint: bool) -> Plan:
        is_reversed, combining = self.direction
        self.asker.context.wait_for_dispatched()
        with self.asker.context.raise_on_all_ranks([0, 0]) as agreeing:
            combining = combining.reversed(
                op,
                is_adjoint,
                lambda: is_reversed and has_repeats([each.rows for each in self.departures]),
            )
            _check_operation(self.kinds, combining)
            operation = combining.operation.name if combining.operation else ""
            number = crc32(f"{self.number} {is_reversed} {is_adjoint} {operation}".encode())
            agreeing.numbers = [number, -number]
        if sum(agreeing.numbers):
            raise ValueError("the ranks differ in the plan that they reverse, or in op")
        return self._replace(direction=Direction(not is_reversed, combining)).plan()

    def like(self, plan: Plan, arrays: tuple[Any, ...]) -> Plan:
        is_reversed, combining = self.direction
        with Manifest(self.asker) as manifest:
            manifest.read(
                f"like of route {self.number}{', reversed' * is_reversed}", arrays, from_shapes=True
            )
            streams_by_device(set(manifest.reading.devices), self.choices.stream)
            length = self.arriving if is_reversed else self.length
            if manifest.length != length:
                raise ValueError(f"the arrays must have {length} rows, got {manifest.length}")
            _check_operation(_kinds(manifest.reading) if length else [], combining)
        return self.of(manifest).plan()

    def application(self, own: Reading) -> Application:
        return two_sided(own, len(self.kinds), *self.direction)


def _kinds(arrays: Reading) -> list[Kind]:
    return [Kind(dtype, shape[1:], first.device) for first, shape, _, dtype in arrays.arrays()]


def _check_operation(kinds: Sequence[Kind], combining: Combining) -> None:
    for kind in kinds if combining.operation else ():
        is_bundled(kind.dtype, combining.operation)  # which raises if that is not defined for it
