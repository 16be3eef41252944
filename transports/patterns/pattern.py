"""Makes the table of a pattern's plan, or of a plan on the same graph.

That takes four rounds of messages: the reduction that finds no such plan among the remembered ones,
one in which the ranks tell each other about their arrays, and the two of `open_table`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from convertor.messages.allocating import dense_strides

from ..node.context import Context
from ..plans.application import Application, two_sided
from ..plans.arrays import Arrays
from ..plans.channel import as_via
from ..plans.opening import Choices, open_table
from ..plans.public import Combining, Origin, Plan
from ..plans.reading import Reading
from ..plans.table import Table
from .asking import ask_plan
from .fields import Direction, Fields
from .forms import Form, read_like
from .graph import Graph
from .outlines import check_alike, outline_of
from .pieces import FieldPieces

FORWARDS = Direction(False, Combining())


@dataclass
class Pattern(Origin):
    """What a pattern's plan is made from. It keeps no array, so it is remembered with the table."""

    context: Context
    choices: Choices
    forms: tuple[Form, ...]
    direction: Direction
    graph: Graph

    def reversed(self, plan: Plan, op: Any, is_adjoint: bool) -> Plan:
        return ask_plan(plan, ("reversed", op, is_adjoint), None, _reversed_table)

    def like(self, plan: Plan, arrays: tuple[Any, ...]) -> Plan:
        return ask_plan(plan, ("like",), arrays, _like_table)

    def application(self, own: Reading) -> Application:
        is_reversed, combining = self.direction
        if len(self.forms) == 1:
            return Application(own, range(own.count), "all arrays", nesting=self.forms[0].nesting)
        found = two_sided(own, self.forms[0].size, is_reversed, combining)
        return found._replace(
            takes=f"only {self.forms[is_reversed].name}",
            zeroed=found.zeroed or not all(each.covers for each in self.graph.cells),
            strides=[dense_strides(own.arrays()[number]) for number in found.results],
            nesting=self.forms[not is_reversed].nesting,
        )

    def receives_overlap(self, arrays: Reading) -> bool:
        if not (self.direction.is_reversed or arrays.overlaps):
            return False
        fields = Fields(self.forms, (), arrays)
        pieces = FieldPieces(self.context, fields, self.graph, self.direction, [])
        return pieces.receives_overlap(arrays)


def new_table(call: tuple[Any, ...], context: Context, reading: Reading | None) -> Table:
    """That of a pattern, whose `Geometry` is made of the call's values and arrays."""
    kind, values, arrays, options, stream, via = call
    number = context.new_number()
    with context.gathering() as gathering:
        choices = Choices(options, stream, as_via(via))
        geometry = kind(context, arrays, reading, *values)
        fields = geometry.fields
        alike = {"the pattern is": kind.name, "via is": choices.via, **geometry.alike}
        gathering.tells = outline_of(fields, geometry.axes, FORWARDS, alike), geometry.tells
        gathering.letters = geometry.letters

    def pattern() -> Pattern:
        cells = geometry.cells([told for _, told in gathering.told], gathering.letters)
        graph = Graph.of(number, fields, geometry.axes, cells)
        return Pattern(context, choices, fields.forms, FORWARDS, graph)

    outlines = [outline for outline, _ in gathering.told]
    return _opened(context, choices, fields, FORWARDS, outlines, pattern)


def _reversed_table(call: tuple[Any, ...], context: Context, reading: Reading | None) -> Table:
    plan, (_, op, is_adjoint), _ = call
    source: Pattern = plan._table.origin

    def read() -> tuple[Pattern, Fields]:
        fields = Fields(source.forms, plan._given, reading)
        is_reversed, combining = source.direction
        combining = combining.reversed(
            op, is_adjoint, lambda: source.receives_overlap(fields.reading)
        )
        return replace(source, direction=Direction(not is_reversed, combining)), fields

    return _on_same_graph(context, read)


def _like_table(call: tuple[Any, ...], context: Context, reading: Reading | None) -> Table:
    plan, _, arrays = call
    source: Pattern = plan._table.origin

    def read() -> tuple[Pattern, Fields]:
        fields = Fields(*read_like(source.forms, arrays), reading)
        return replace(source, forms=fields.forms, graph=source.graph.like(fields)), fields

    return _on_same_graph(context, read)


def _on_same_graph(context: Context, read: Callable[[], tuple[Pattern, Fields]]) -> Table:
    context.new_number()  # as a rank does that calls a pattern by mistake
    with context.gathering() as gathering:
        pattern, fields = read()
        alike = {
            "the pattern is": "a reverse or another plan of a known graph",
            "the number of the plan that it is made from is": pattern.graph.number,
        }
        gathering.tells = outline_of(fields, pattern.graph.axes, pattern.direction, alike), None
    outlines = [outline for outline, _ in gathering.told]
    return _opened(context, pattern.choices, fields, pattern.direction, outlines, lambda: pattern)


def _opened(
    context: Context,
    choices: Choices,
    fields: Fields,
    direction: Direction,
    outlines: list[Any],
    find_pattern: Callable[[], Pattern],
) -> Table:
    check_alike(outlines)

    def pieces() -> tuple[Pattern, FieldPieces]:
        pattern = find_pattern()
        return pattern, FieldPieces(context, fields, pattern.graph, direction, outlines)

    return open_table(context, choices, Arrays(fields.reading, direction.written(fields)), pieces)
