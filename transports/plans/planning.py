"""`Exchange_init`: checks, matches and compiles an exchange, once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.memory.device import Device
from convertor.memory.timeline import Timeline
from convertor.messages.region import Region
from convertor.packing.accumulating import checked_operation
from datatypes.arguments import choice

from ..core.argument import Options
from ..core.request import Prequest
from ..node import pending
from ..node.context import Context
from .actions import PlanError, Step
from .arrays import Arrays
from .edge import Edge, Setting, Transport
from .ipc import Ipc
from .local import Local, take_direct
from .matching import matched
from .mpi import Mpi
from .nccl import Nccl
from .pieces import Piece, read_pieces
from .plan import Exchange, Schedule
from .scheduling import Part, Scheduler, parts_of
from .shared import Shared

VIA: dict[str, type[Transport]] = {each.name: each for each in (Shared, Ipc, Mpi, Nccl)}
# An edge takes the first that both ends can open.
DEFAULT: list[type[Transport]] = [Shared, Ipc, Mpi]


class Origin(NamedTuple):
    """What a plan was made from, and the lines of its `explain`."""

    context: Context
    options: Options
    sends: list[Piece]
    receives: list[Piece]
    arrays: Sequence[Any]
    stream: Any
    via: str | None
    lines: Sequence[str] = ()


class Plan(Exchange, Prequest):
    """An exchange that has been matched, checked and compiled, for any number of steps."""

    __slots__ = ()

    cancel, free = Exchange.Cancel, Exchange.Free

    def reversed(self, op: Any = None) -> Plan:
        """The same pieces the other way, with the same arrays, stream and transport. Collective."""
        origin = self._made_from()
        return _planned(origin._replace(sends=origin.receives, receives=origin.sends), op)

    def explain(self) -> str:
        """A line for each peer and direction: its pieces, bytes and transport."""
        return "\n".join(self._made_from().lines) or "nothing to exchange"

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

    `sends` and `receives` list (message, rank) or (message, rank, tag). Pieces between two ranks
    with the same tag match in list order. `Start` may name other arrays in the places of `arrays`.
    With `op`, what is received is combined with what is there. Device work is ordered on `stream`,
    or else on the current one. `via` names the transport to all other ranks: "shared", "ipc", "mpi"
    or "nccl".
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
    return _planned(Origin(context, options, sends, receives, arrays, stream, via), op)


def _planned(origin: Origin, op: Any) -> Plan:
    context = origin.context
    with context.raise_on_all_ranks():
        arrays = Arrays(origin.arrays)
        sent = _adopted(origin.sends, "sends", arrays, None)
        received = _adopted(origin.receives, "receives", arrays, op)
        arrays.check_used()
        operation = checked_operation(op)
        devices = {
            part._first.device for each in (*sent.values(), *received.values()) for part in each
        }
        streams = _streams(devices, origin.stream)
    edges = matched(context, origin.sends, origin.receives)
    sizes = [(edge, edge.pieces) for edge in edges]

    memory: list[object] = []
    timelines: dict[Device | None, Timeline] = {}
    for device in filter(None, devices):
        pointers = arrays.pointers_on(device)
        if timeline := device.timeline(streams[device], pointers, memory, pending.add_ending):
            timelines[device] = timeline
    setting = Setting(context, origin.options, Step(), timelines, memory)
    own = [edge for edge in edges if edge.peer == context.comm.rank]
    transports = _opened([edge for edge in edges if edge not in own], setting, origin.via)

    with context.raise_on_all_ranks():
        direct = take_direct(own[0], own[1], origin.receives) if own and not operation else {}
        for edge in own:
            edge.transport = Local.name
        transports.append(Local([edge for edge in own if edge.pieces], setting))
        transports = [each for each in transports if each.edges]
        ordered = {
            number: [Part(received[number][0], own[1], 0, sent[send.number][0])]
            for number, send in direct.items()
        }
        incoming = parts_of([edge for edge in edges if not edge.sending], received)
        ordered |= {piece.number: parts for piece, parts in incoming}
        outgoing = parts_of([edge for edge in edges if edge.sending], sent)
        scheduler = Scheduler(transports, setting, streams | timelines)
        wait = scheduler.wait([part for n in sorted(ordered) for part in ordered[n]], operation)
        start = scheduler.start([part for _, parts in outgoing for part in parts], wait)

    plan: Plan = Plan()
    refusal = _capture_refusal(edges, devices)
    schedule = Schedule(
        start, wait, setting.step, arrays, [*timelines.values()], transports, refusal
    )
    plan._prepare(schedule, origin._replace(lines=[_described(*each) for each in sizes]))
    return plan


def _adopted(pieces: list[Piece], name: str, arrays: Arrays, op: Any) -> dict[int, list[Region]]:
    """The plan's regions for the parts of each piece, by its number."""
    adopted, written = {}, name == "receives"
    for piece in pieces:
        try:
            if written and piece.region.size:
                checked_operation(op, piece.region)
            adopted[piece.number] = [arrays.adopt(part, written) for part in piece.parts]
        except Exception as error:
            raise ValueError(f"{name}[{piece.number}]: {error}") from error
    return adopted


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


def _opened(edges: list[Edge], setting: Setting, via: str | None) -> list[Transport]:
    """The transports for the edges to other ranks. This is collective."""
    context, transports, wanted = setting.context, [], []
    kinds = [VIA[via]] if via else DEFAULT
    for kind in kinds:
        wanted.append([edge for edge in edges if kind.refusal(edge) is None])
    # Those that no rank wants are spared their rounds of messages.
    unwanted = context.allreduce_min(*(not each for each in wanted))
    for edge in edges:
        closest = kinds[0] if via else Ipc if edge.device else Shared
        edge.why = closest.refusal(edge) or ""
    for kind, each, spared in zip(kinds, wanted, unwanted, strict=True):
        if not spared:
            transports.append(kind([edge for edge in each if not edge.transport], setting))
            for edge in transports[-1].edges:
                edge.transport = kind.name
    if via:
        with context.raise_on_all_ranks():
            for edge in (edge for edge in edges if not edge.transport):
                raise ValueError(f"via={via!r} cannot serve {_name(edge, edge.pieces)}: {edge.why}")
    return transports


def _capture_refusal(edges: list[Edge], devices: set[Device | None]) -> str | None:
    if len(devices) > 1:
        return "its pieces lie in more than one memory"
    for edge in (edge for edge in edges if edge.pieces and not edge.queued):
        return f"the host takes part in {_described(edge, edge.pieces)}"
    return None


def _name(edge: Edge, pieces: list[Piece]) -> str:
    return f"the edge {'to' if edge.sending else 'from'} rank {pieces[0].rank}"


def _described(edge: Edge, pieces: list[Piece]) -> str:
    nbytes, why = sum(piece.region.size for piece in pieces), edge.why and f" ({edge.why})"
    return f"{_name(edge, pieces)}: {len(pieces)} piece(s), {nbytes} bytes, {edge.transport}{why}"
