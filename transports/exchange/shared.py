"""The transport for host memory on one node: two slots in a shared segment, behind its link."""

import weakref

from convertor.memory.pointer import Pointer

from ..node.segment import Handle, Offer, attach
from .actions import BROKEN, Action, Raise
from .edge import Edge, Setting, Transport, padded
from .link import LINK_WORDS, Link, awaiting, connect

SLOT_ALIGNMENT = 128  # processors fetch cache lines in pairs


class Shared(Transport):
    name = "shared"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        self._links = connect(edges, setting, _offer, _accept)
        super().__init__(list(self._links), setting)
        for edge, link in self._links.items():
            edge.buffer = Pointer(link.segment, link.address(LINK_WORDS))
            edge.stride = padded(edge.nbytes, SLOT_ALIGNMENT)
            weakref.finalize(self, link.end)

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.needs("host") if edge.on_node else "the peer is on another node"

    def packed(self, stage: int) -> list[Action]:
        ours = [link.address(link.ours) for link in self._links.values()]
        return [] if stage else [Raise(ours)]

    def arriving(self, stage: int) -> list[Action]:
        return [] if stage else [awaiting([self._links[e] for e in self.incoming], self.setting)]

    def after(self) -> list[Action]:
        return [awaiting([self._links[edge] for edge in self.outgoing], self.setting)]

    def cancel(self) -> None:
        for link in self._links.values():
            link.end(BROKEN)


def _offer(edge: Edge) -> tuple[Link, Handle, object]:
    offer = Offer(4 * LINK_WORDS + 2 * padded(edge.nbytes, SLOT_ALIGNMENT))
    return Link(offer.segment, edge), offer.handle, offer


def _accept(edge: Edge, handle: Handle) -> Link:
    return Link(attach(handle), edge)
