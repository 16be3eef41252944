"""The transport for host memory on one node: two slots in a shared segment, behind its link.

The edges to and from a peer share the slots, and a rank packs into the one that it has just
unpacked. Its cache holds those lines, so each crosses between the cores once a step and not twice.
That more than halves the time of a halo where the cores share no cache.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from convertor.memory.pointer import Pointer

from ..node.segment import Handle, Offer, Segment, attach
from . import spares
from .actions import BROKEN, Action, Raise
from .edge import Edge, Setting, Transport, padded
from .link import LINK_WORDS, Edges, Link, awaiting, connect

SLOT_ALIGNMENT = 128  # processors fetch cache lines in pairs


class Shared(Transport):
    name = "shared"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        pairs: dict[int, Edges] = defaultdict(tuple)
        for edge in edges:
            pairs[edge.peer] += (edge,)
        rank = setting.context.comm.rank
        offering = [pair for peer, pair in pairs.items() if rank < peer]
        accepting = [pair for peer, pair in pairs.items() if rank > peer]
        reused = spares.agreed(setting.context, {p: _size(pair) for p, pair in pairs.items()})
        offer, accept = partial(_offer, reused), partial(_accept, reused)
        self._links = connect(offering, accepting, setting, offer, accept)
        super().__init__([edge for pair in self._links for edge in pair], setting)
        self._segments = {pair[0].peer: link.segment for pair, link in self._links.items()}
        # In this order, since a peer may reuse a segment once it is a spare at both ends.
        ends = [link.end for link in self._links.values()]
        weakref.finalize(self, _call_all, [*ends, spares.keeping(setting.context, self._segments)])
        for pair, link in self._links.items():
            for edge in pair:
                first, stride = link.address(LINK_WORDS), _stride(pair)
                if edge.sending == (rank < edge.peer):
                    first, stride = first + stride, -stride
                edge.buffer, edge.stride = Pointer(link.segment, first), stride

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.needs("host") if edge.on_node else "the peer is on another node"

    def packed(self, stage: int) -> list[Action]:
        ours = [link.address(link.ours) for link in self._links.values()]
        return [] if stage else [Raise(ours)]

    def arriving(self, stage: int) -> list[Action]:
        return [] if stage else self._awaiting(receives=True)

    def after(self) -> list[Action]:
        return self._awaiting(receives=False)

    def cancel(self) -> None:
        for link in self._links.values():
            link.end(BROKEN)

    def free(self) -> None:
        self._segments.clear()

    def _awaiting(self, receives: bool) -> list[Action]:
        links = [
            link
            for pair, link in self._links.items()
            if any(not edge.sending for edge in pair) == receives
        ]
        return [awaiting(links)] if links else []


def _stride(pair: Edges) -> int:
    return padded(max([edge.nbytes for edge in pair]), SLOT_ALIGNMENT)


def _size(pair: Edges) -> int:
    return 4 * LINK_WORDS + 2 * _stride(pair)


def _offer(reused: dict[int, Segment], pair: Edges) -> tuple[Link, Handle | None, object]:
    if segment := reused.get(pair[0].peer):
        segment.words(LINK_WORDS)[:] = 0
        return Link(segment, pair[0], offered=True), None, None
    offer = Offer(_size(pair))
    return Link(offer.segment, pair[0], offered=True), offer.handle, offer


def _accept(reused: dict[int, Segment], pair: Edges, handle: Handle | None) -> Link:
    return Link(attach(handle) if handle else reused[pair[0].peer], pair[0], offered=False)


def _call_all(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()
