"""The transport for host memory on one node: two slots in shared memory, behind their link.

The edges to and from a peer share the slots, and a rank packs into the one that it has just
unpacked. Its cache holds those lines, so each crosses between the cores once a step and not twice.
That more than halves the time of a halo where the cores share no cache.
"""

from collections import defaultdict

from ..node.chunks import HostHandle, host_heap
from ..node.keepers import keepers
from ..node.mappings import host_memory
from ..node.ranges import rounded_up
from ..node.segment import release_pages
from .actions import BROKEN, LEFT, Action, Raise
from .edge import Edge, Setting, Transport
from .link import LINK_BYTES, Edges, Link, Links, awaiting, connect, leave_with

SLOT_ALIGNMENT = 128  # processors fetch cache lines in pairs


class HostLinks(Links["HostLink"]):
    def announce_exit(self) -> None:
        for link in self.links.copy():
            link.end()


class HostLink(Link):
    """A link that is followed by its slots."""

    keeper = HostLinks()
    slot_bytes = 0  # of both

    def leave(self) -> None:
        # If the owner was first, it may not call the library for a long time.
        if self.is_freed and not self.is_owner and self.their_state & LEFT:
            release_pages(self.first + LINK_BYTES, self.slot_bytes)
        super().leave()


keepers.append(HostLink.keeper)


class Shared(Transport):
    name = "shared"

    def __init__(self, edges: list[Edge], setting: Setting) -> None:
        pairs: dict[int, Edges] = defaultdict(tuple)
        for edge in edges:
            pairs[edge.peer] += (edge,)
        self._context = context = setting.context
        offering = [pair for peer, pair in pairs.items() if context.comm.rank < peer]
        accepting = [pair for peer, pair in pairs.items() if context.comm.rank > peer]
        self._links = connect(offering, accepting, context, self._offer, self._accept)
        super().__init__([edge for pair in self._links for edge in pair], setting)
        for pair, link in self._links.items():
            link.slot_bytes = 2 * _stride(pair)
            for edge in pair:
                first, stride = link.memory[0] + LINK_BYTES, _stride(pair)
                if edge.sending == link.is_owner:
                    first, stride = first + stride, -stride
                edge.buffer, edge.stride = first, stride

    @staticmethod
    def refusal(edge: Edge) -> str | None:
        return edge.not_shared or edge.needs("host")

    def _offer(self, pair: Edges) -> HostLink:
        memory = host_heap.lease(LINK_BYTES + 2 * _stride(pair))
        return leave_with(self, HostLink([memory], pair[0], is_owner=True))

    def _accept(self, pair: Edges, handles: list[HostHandle]) -> HostLink:
        memory = host_memory(self._context.node.peers[pair[0].peer], handles[0])
        return leave_with(self, HostLink([memory], pair[0], is_owner=False))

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
        for link in self._links.values():
            link.is_freed = True

    def _awaiting(self, receives: bool) -> list[Action]:
        links = [
            link
            for pair, link in self._links.items()
            if any(not edge.sending for edge in pair) == receives
        ]
        return [awaiting(links)] if links else []


def _stride(pair: Edges) -> int:
    return rounded_up(max([edge.nbytes for edge in pair]), SLOT_ALIGNMENT)
