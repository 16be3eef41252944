"""The edges of a pattern's fields, and their parts in arrays of certain strides."""

from __future__ import annotations

from collections import defaultdict
from math import prod

from convertor.tables import is_bundled, packed_size, takes_box_copies

from ..node.context import Context
from ..plans.channel import Channel
from ..plans.graph import Edge
from ..plans.overlaps import has_byte_twice, with_overlaps
from ..plans.parts import Blocks, Group
from ..plans.reading import Reading
from ..plans.transport import Placed
from .boxes import BoxCells
from .fields import Direction, Fields, grid_first
from .graph import Graph
from .outlines import Outline

# About how much a table holds for a piece that is in a bundle, and for any other.
BUNDLED_BYTES, PART_BYTES = 128, 2048


class FieldPieces:
    """The `Pieces` of a pattern. An edge has a group for each field with any bytes for its peer.

    Receives that overlap are applied in a fixed order: a rank's own first, and then by peer.
    """

    def __init__(
        self,
        context: Context,
        fields: Fields,
        graph: Graph,
        direction: Direction,
        outlines: list[Outline],
    ) -> None:
        self.zeroes_sends = direction.combining.zeroes_sends
        self._rank = context.rank
        self._sides = fields.sides
        self._graph = graph
        self._direction = direction
        self._orders: list[tuple[int, ...]] = []  # by field: that of the first rank with any cells
        self._fields: dict[Edge, list[int]] = {}  # the numbers of those that it has groups for

        sizes: dict[tuple[int, bool], dict[int, list[int]]] = defaultdict(dict)
        for field, numbers in enumerate(fields.numbers if fields.arrays else ()):
            _, shape, _, dtype = grid_first(fields.arrays[numbers[0]], graph.axes[field])
            told = (orders[field] for _, _, orders in outlines if orders)
            self._orders.append(next(filter(None, told), tuple(range(len(shape)))))
            cell = packed_size(dtype) * prod(shape[len(graph.axes[field]) :])
            for sending in (True, False) if cell else ():
                for peer, counts in graph.cells[field].counts[direction.side(sending)].items():
                    sizes[peer, not sending][field] = [cell * count for count in counts]
        for (peer, receiving), by_field in sorted(sizes.items()):
            side, groups = direction.side(not receiving), [*by_field.values()]
            theirs = outlines[peer][1][1 - side] if outlines else "host"
            edge = Edge(context, peer, not receiving, groups, fields.devices[side], theirs)
            self._fields[edge] = [*by_field]

    def edges(self) -> list[Edge]:
        return list(self._fields)

    def placed(self, arrays: Reading, channel: Channel) -> Placed:
        are_bundled = self._are_bundled(arrays)
        placed = self._groups(arrays, are_bundled)
        copied = [edge for edge in placed if not (edge.sending and edge.rank == self._rank)]
        count = sum([len(group) for edge in copied for group in edge.sizes])
        held = count * (BUNDLED_BYTES if are_bundled else PART_BYTES)
        channel.setting.hold(None, held + sum([each.nbytes for each in set(self._graph.cells)]))
        if are_bundled:
            return placed
        sends, receives = map(iter, with_overlaps(_side(placed, True), _side(placed, False)))
        return {
            edge: [next(sends if edge.sending else receives) for _ in placed[edge]]
            for edge in placed
        }

    def receives_overlap(self, arrays: Reading) -> bool:
        return has_byte_twice(_side(self._groups(arrays, are_bundled=False), sending=False))

    def _are_bundled(self, arrays: Reading) -> bool:
        """Whether the pieces can stay in bundles. If not, each is looked at for what it meets."""
        if not (arrays.is_plain and self._fields and isinstance(self._graph.cells[0], BoxCells)):
            return False
        operation = self._direction.combining.operation
        return takes_box_copies() and all(
            is_bundled(each, operation) for each in set(arrays.dtypes)
        )

    def _groups(self, arrays: Reading, are_bundled: bool) -> dict[Edge, list[Group]]:
        blocks: dict[tuple[int, bool], Blocks] = {}
        placed: dict[Edge, list[Group]] = {}
        for edge, fields in self._fields.items():
            side = self._direction.side(edge.sending)
            turn = 0 if edge.rank == self._rank else 1 + edge.rank
            groups = placed[edge] = []
            for field, sizes in zip(fields, edge.sizes, strict=True):
                if (key := (field, edge.sending)) not in blocks:
                    blocks[key] = self._blocks(arrays, field, edge.sending, are_bundled)
                parts = self._graph.cells[field].parts(side, edge.rank, blocks[key], sizes)
                groups.append(Group(turn * len(self._orders) + field, 1, parts))
        return placed

    def _blocks(self, arrays: Reading, field: int, sending: bool, are_bundled: bool) -> Blocks:
        direction, axes, cells = self._direction, self._graph.axes[field], self._graph.cells[field]
        numbers, described = self._sides[direction.side(sending)][field], arrays.arrays()
        blocks = [grid_first(described[number], axes) for number in numbers]
        cluster = 0
        if are_bundled and direction.is_reversed and not sending:
            assert isinstance(cells, BoxCells)
            cluster = (1 + field) * cells.sources_overlap
        return Blocks.of(
            blocks, 1 + numbers.start, self._orders[field], direction.use(sending), cluster
        )


def _side(placed: Placed, sending: bool) -> list[Group]:
    return [group for edge, groups in placed.items() if edge.sending == sending for group in groups]
