"""The last two rounds of every plan's set-up: links are offered, and then all ranks agree."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

from ..core.argument import Options
from ..node.context import Context
from .arrays import Arrays
from .channel import Channel
from .graph import Edge
from .lowering import Lowering
from .public import Origin
from .reading import Reading
from .table import Table
from .transport import Placed


class Pieces(Protocol):
    """The pieces of a plan, once the ranks have told each other all that they follow from."""

    @property
    def zeroes_sends(self) -> bool: ...

    def edges(self) -> list[Edge]:
        """Those that have any bytes, by peer and with the sending one first."""

    def placed(self, arrays: Reading, channel: Channel) -> Placed:
        """Each edge's groups in `arrays`. They keep an array alive only if `self` does."""


class Choices(NamedTuple):
    """How the program wants a plan to run."""

    options: Options
    stream: Any
    via: str | None


def open_table(
    context: Context, choices: Choices, arrays: Arrays, find: Callable[[], tuple[Origin, Pieces]]
) -> Table:
    """This is collective, and raises on all ranks, also if `find` does.

    A link that fails takes two more rounds.
    """
    options, stream, via = choices
    tag = context.new_tag()
    with context.exchanging() as offering:
        origin, pieces = find()
        channel = Channel(context, options, tag, pieces.edges(), arrays, stream, via)
        offering.letters = channel.offers()

    def opened() -> Table:
        channel.open_others()
        return Table(origin, channel, arrays, partial(_lowering, pieces, channel))

    failures = channel.accept(offering.letters)
    with context.raise_on_all_ranks([not failures]) as verdict:
        table = None if failures else opened()
    if table is None or not verdict.numbers[0]:
        channel.withdraw(context.sparse_exchange(failures))
        with context.raise_on_all_ranks():
            table = opened()
    return table


def _lowering(pieces: Pieces, channel: Channel, arrays: Reading) -> Callable[[int], Any]:
    return Lowering(channel, pieces.placed(arrays, channel), pieces.zeroes_sends).instructions
