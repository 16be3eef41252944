"""The transport for host memory on one node: two slots in a shared segment, behind its link.

The edges to and from a peer share the slots, and a rank packs into the one that it has just
unpacked. Its cache holds those lines, so each crosses between the cores once a step and not twice.
That more than halves the time of a halo where the cores share no cache.
"""

import weakref
from collections import defaultdict

from convertor.memory.pointer import Pointer

from ..node.segment import Handle, Offer, attach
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
        self._links = connect(offering, accepting, setting, _offer, _accept)
        super().__init__([edge for pair in self._links for edge in pair], setting)
        for pair, link in self._links.items():
            weakref.finalize(self, link.end)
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

    def _awaiting(self, receives: bool) -> list[Action]:
        links = [
            link
            for pair, link in self._links.items()
            if any(not edge.sending for edge in pair) == receives
        ]
        return [awaiting(links, self.setting)] if links else []


def _stride(pair: Edges) -> int:
    return padded(max([edge.nbytes for edge in pair]), SLOT_ALIGNMENT)


def _offer(pair: Edges) -> tuple[Link, Handle, object]:
    offer = Offer(4 * LINK_WORDS + 2 * _stride(pair))
    return Link(offer.segment, pair[0], offered=True), offer.handle, offer


def _accept(pair: Edges, handle: Handle) -> Link:
    return Link(attach(handle), pair[0], offered=False)
