"""`Exchange_init`: checks, matches and compiles an exchange, once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.memory.device import Device
from convertor.memory.timeline import Timeline
from convertor.tables import checked_operation, parts_of, scaling
from datatypes.arguments import choice

from ..core.argument import Options
from ..core.request import Prequest
from ..node import pending
from ..node.context import Context
from .arrays import Arrays
from .channel import VIA, Channel
from .errors import PlanError
from .graph import devices_of
from .lowering import Lowering
from .matching import matched
from .overlaps import has_byte_twice, with_overlaps
from .pieces import Entry, Part, read_pieces
from .plan import Exchange
from .table import Table
from .transport import Setting


class Origin(NamedTuple):
    """What a plan was made from."""

    context: Context
    options: Options
    sends: list[Entry]
    receives: list[Entry]
    arrays: Sequence[Any]
    stream: Any
    via: str | None
    op: Any
    zeroes_sends: bool = False  # as the adjoint of a plan without `op` does

    def reversed(self, op: Any, zeroes_sends: bool = False) -> Origin:
        swapped = self._replace(sends=self.receives, receives=self.sends)
        return swapped._replace(op=op, zeroes_sends=zeroes_sends)


class Plan(Exchange, Prequest):
    """An exchange that has been matched, checked and compiled, for any number of steps."""

    __slots__ = ()

    cancel, free = Exchange.Cancel, Exchange.Free

    def reversed(self, op: Any = None) -> Plan:
        """The same pieces the other way, with the same arrays, stream and transport. Collective."""
        return _planned(self._made_from().reversed(op))

    def adjoint(self) -> Plan:
        """The plan whose step is the transpose of this one's, as a linear map. It is collective.

        It reads the received elements, zeroes them unless `op` is a sum, and adds what it has read,
        times both scales, to the elements that they came from.
        """
        origin = self._made_from()
        with origin.context.raise_on_all_ranks():
            operation = checked_operation(origin.op)
            if operation and operation.name != "sum":
                raise ValueError(f"op={operation.name!r} is not linear, so it has no adjoint")
            if operation is None and has_byte_twice(origin.receives):
                raise ValueError('receives that overlap have an adjoint only with op="sum"')
        if origin.zeroes_sends:
            return _planned(origin.reversed(None))
        return _planned(origin.reversed("sum", zeroes_sends=operation is None))

    def explain(self, steps: bool = False) -> str:
        """A line for each peer and direction: its pieces, bytes and transport.

        With `steps`, the instructions of `Start` and `Wait` follow.
        """
        self._made_from()
        assert self._table
        lines = self._table.channel.lines() or ["nothing to exchange"]
        return "\n".join(lines + self._table.lines() if steps else lines)

    def _made_from(self) -> Origin:
        if self._origin is None:
            raise PlanError("the plan has been freed")
        origin: Origin = self._origin
        return origin


def Exchange_init(
    self: Any,
    sends: Iterable[Any],
    receives: Iterable[Any],
    *,
    arrays: Iterable[Any] = (),
    op: Any = None,
    stream: Any = None,
    via: str | None = None,
) -> Plan:
    """A plan for an exchange that is repeated. The call is collective.

    `sends` and `receives` list (message, rank), (message, rank, tag) or a `Piece`. Pieces between
    two ranks with the same tag match in list order. `Start` may name other arrays in the places of
    `arrays`. With `op`, what is received is combined with what is there. Device work is ordered on
    `stream`, or else on the current one. `via` names the transport to all other ranks: "shared",
    "ipc", "mpi" or "nccl".
    """
    if not self:
        raise MPI.Exception(MPI.ERR_COMM)
    context, options = Context.of(self), self._options
    with context.raise_on_all_ranks():
        via = None if via is None else choice("via", via, dict.fromkeys(VIA))
        sends = read_pieces(sends, "sends", options.order, len(context.ranks))
        receives = read_pieces(receives, "receives", options.order, len(context.ranks))
        arrays = [arrays] if hasattr(arrays, "shape") else list(arrays)  # not the rows of one
    names = [None, *VIA]
    least, most = context.allreduce_min(names.index(via), -names.index(via))
    if least != -most:
        raise ValueError(f"the ranks differ in via: {names[least]!r} and {names[-most]!r}")
    return _planned(Origin(context, options, sends, receives, arrays, stream, via, op))


def _planned(origin: Origin) -> Plan:
    context = origin.context
    with context.raise_on_all_ranks():
        arrays = Arrays(origin.arrays)
        sends = _placed(origin.sends, "sends", arrays, origin.zeroes_sends, "sum")
        receives = _placed(origin.receives, "receives", arrays, True, origin.op)
        arrays.check_used()
        checked_operation(origin.op)
        sends, receives = with_overlaps(sends, receives)
        streams = _streams(devices_of(sends + receives), origin.stream)
    edges = matched(context, sends, receives)

    memory: list[object] = []
    timelines: dict[Device | None, Timeline] = {}
    for device in filter(None, streams):
        pointers = arrays.pointers_on(device)
        if timeline := device.timeline(streams[device], pointers, memory, pending.add_ending):
            timelines[device] = timeline
    setting = Setting(context, origin.options, arrays.step, timelines, memory)
    channel = Channel(edges, setting, streams | timelines, origin.via)

    with context.raise_on_all_ranks():
        zeroed = [part for entry in sends for part in entry.parts] if origin.zeroes_sends else []
        lowering = Lowering(channel, channel.open_local().direct, zeroed)
        table = Table(channel, arrays, lowering.instructions)
    plan: Plan = Plan()
    plan._prepare(table, origin._replace(sends=sends, receives=receives))
    return plan


def _placed(
    entries: list[Entry], name: str, arrays: Arrays, is_written: bool, op: Any
) -> list[Entry]:
    """The pieces of the list `name`, with their parts. Those that are written must take `op`."""
    placed = []
    for entry in entries:
        region, operation = entry.region, None
        try:
            if is_written and region.size:
                operation = checked_operation(op, region)
            how = operation if name == "receives" else None
            parts = [
                Part(part, arrays.side_of(part, is_written), scaling(part, entry.scale), how)
                for part in parts_of(region)
            ]
        except Exception as error:
            raise ValueError(f"{name}[{entry.number}]: {error}") from error
        placed.append(Entry(*entry[:-1], tuple(parts)))
    return placed


def _streams(devices: set[Device | None], given: Any) -> dict[Any, Any]:
    """The stream for each memory. One that is given is for the devices of its own API."""
    streams, refusals = dict.fromkeys(devices), []
    for device in filter(None, devices if given is not None else ()):
        try:
            streams[device] = device.stream(given)
        except TypeError as error:
            refusals.append(error)
    if refusals and all(each is None for each in streams.values()):
        raise refusals[0]
    return streams
