"""`Exchange_init`: the plan of pieces that the program lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.tables import checked_operation, parts_of, scaling

from ..node.context import Context
from .application import Application
from .channel import VIA, Channel, as_via
from .graph import Edge
from .homes import Homes
from .matching import Matching
from .opening import Choices, open_table
from .overlaps import has_byte_twice, with_overlaps
from .parts import Group, Part
from .pieces import Entry, read_pieces
from .public import Combining, Origin, Plan, untraced
from .reading import Reading
from .transport import Placed

VIAS = [None, *VIA]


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

    def read() -> Lists:
        given = (arrays,) if hasattr(arrays, "shape") else tuple(arrays)  # not the rows of one
        return Lists(
            context,
            Choices(options, stream, as_via(via)),
            read_pieces(sends, "sends", options.order, len(context.ranks)),
            read_pieces(receives, "receives", options.order, len(context.ranks)),
            Reading(given, "arrays[{}]".format),
            Combining(checked_operation(op)),
        )

    plan: Plan = untraced(_planned)(context, read)
    return plan


class Lists(Origin):
    """The pieces of an `Exchange_init`, and where they lie among its arrays."""

    def __init__(
        self,
        context: Context,
        choices: Choices,
        sends: list[Entry],
        receives: list[Entry],
        arrays: Reading,
        combining: Combining,
    ) -> None:
        self.context = context
        self.choices = choices
        self.combining = combining
        self.homes = Homes(arrays)
        self._sends = sends
        self._receives = receives
        sent = [self._placed(entry, "sends") for entry in sends]
        received = [self._placed(entry, "receives") for entry in receives]
        self.homes.check_used()
        sent, self._received = with_overlaps(sent, received)
        pairs = zip(sends, sent, strict=True), zip(receives, self._received, strict=True)
        self.matching = Matching(context, *map(list, pairs))

    def _placed(self, entry: Entry, name: str) -> Group:
        """A piece of the list `name`. One that is written must take the operation."""
        is_received = name == "receives"
        operation, zeroes_sends = self.combining
        is_written = is_received or zeroes_sends
        try:
            if is_written and entry.region.size:
                checked_operation(operation and operation.name, entry.region)
            how = operation if is_received else None
            parts = [
                Part(part, self.homes.side_of(part, is_written), scaling(part, entry.scale), how)
                for part in parts_of(entry.region)
            ]
        except Exception as error:
            raise ValueError(f"{name}[{entry.number}]: {error}") from error
        return Group(entry.number, entry.scale, parts)

    def reversed(self, plan: Plan, op: Any, is_adjoint: bool) -> Plan:
        def read() -> Lists:
            combining = self.combining.reversed(
                op, is_adjoint, lambda: has_byte_twice(self._received)
            )
            swapped = self._receives, self._sends
            return Lists(self.context, self.choices, *swapped, self.homes.own, combining)

        return _planned(self.context, read)

    def like(self, plan: Plan, arrays: tuple[Any, ...]) -> Plan:
        raise TypeError("like needs the plan of a pattern; call Exchange_init for other fields")

    def application(self, own: Reading) -> Application:
        if not self.homes.hold_all_pieces:
            raise ValueError("apply needs a plan whose arrays= hold all its pieces")
        if own.overlaps:
            raise ValueError("apply needs a plan whose arrays do not overlap")
        strides = [each.strides for each in own.arrays()]
        return Application(own, range(own.count), "those of arrays=", strides=strides)


class Matched(NamedTuple):
    """The `Pieces` of an `Exchange_init`, whose arrays always have the same strides."""

    groups: dict[Edge, list[Group]]
    zeroes_sends: bool

    def edges(self) -> list[Edge]:
        return list(self.groups)

    def placed(self, arrays: Reading, channel: Channel) -> Placed:
        return self.groups


def _planned(context: Context, read: Callable[[], Lists]) -> Plan:
    context.wait_for_dispatched()
    with context.exchanging([0, 0]) as matching:
        lists = read()
        via = VIAS.index(lists.choices.via)
        matching.numbers = [via, -via]
        matching.letters = lists.matching.letters()
    least, most = map(abs, matching.numbers)
    if least != most:
        raise ValueError(f"the ranks differ in via: {VIAS[least]!r} and {VIAS[most]!r}")

    def matched() -> tuple[Lists, Matched]:
        return lists, Matched(lists.matching.edges(matching.letters), lists.combining.zeroes_sends)

    plan: Plan = Plan()
    plan._prepare(open_table(context, lists.choices, lists.homes, matched))
    return plan
