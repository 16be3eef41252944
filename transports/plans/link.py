"""The flags of one edge within a node, or of two opposite ones, which both ends map.

Each end has a counter. At `Start` of step k, after its packs, it raises that to k. This says that
its bytes for step k are in slot k % 2, and that it has unpacked step k - 1. `Wait` needs both:

    sender      pack into slot k % 2 --> raise k -.     .-> the slot of step k + 1 is free
                                                   \\   /
                                                     X
                                                   /   \\
    receiver    unpacked step k - 1 ---> raise k -'     '-> unpack from slot k % 2

One end, the owner, leases the link's memory from its heap. Its `Wait` can return while the other
end still unpacks, so the lease ends only when both have left.
"""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from convertor.memory.pointer import Pointer, host_bytes

from ..node import pending
from ..node.keepers import Keeper
from ..node.peers import cannot_share
from ..node.waiting import load, store
from .counters import CLOSED, FREED, LEFT, STATE, Await
from .graph import Edge
from .transport import Setting, Slots, Transport

# The words of a link. Each end has two cache lines, which begin with its counter, a word that
# releases the other end's stream from that, and its state. counters.pxd has the others.
END_WORDS = 32
LINK_BYTES = 4 * 4 * END_WORDS

Edges = tuple[Edge, ...]  # of one link


class Link(pending.Work):
    """One end's view of the flags, which are at the beginning of its `memory`."""

    keeper: ClassVar[Links[Any]]

    def __init__(self, memory: list[Pointer], edge: Edge, is_owner: bool) -> None:
        self.is_local = True
        self.memory = memory  # leases for the owner, and mappings for the other end
        self.first = memory[0].address
        self.is_owner = is_owner
        self.ours, self.theirs = (END_WORDS, 0) if is_owner else (0, END_WORDS)
        self.rank = edge.rank  # the peer's, as the program names it
        self.state = 0  # what this end has told the other
        self.is_in_plan = False  # both ends are taken to have opened it
        self.is_freed = False  # so its memory is not to be kept for another plan
        self._idle_since = math.inf
        if is_owner:
            host_bytes(memory[0], LINK_BYTES).fill(0)

    def address(self, word: int) -> int:
        return self.first + 4 * word

    @property
    def their_state(self) -> int:
        return load(self.address(self.theirs + STATE))

    def end(self, state: int = CLOSED) -> None:
        """Tell the peer that no later step will come."""
        if not self.state & LEFT:  # after which the flags may be another link's
            self.state |= state
            store(self.address(self.ours + STATE), self.state)

    def leave(self) -> None:
        """This end has finished with the memory. A finaliser calls this."""
        if not (self.state & LEFT or pending.is_forked_child()):
            self._idle_since = time.monotonic()
            self.end(CLOSED | LEFT | FREED * self.is_freed)
            pending.add(self)

    def advance(self) -> bool:
        """Once this end has left, give up the memory."""
        if not self.memory:
            return True
        is_freed = self.is_freed
        if self.is_owner and self.is_in_plan:
            if not self.their_state & LEFT:
                return False
            is_freed |= bool(self.their_state & FREED)
        for pointer in self.memory:
            pointer.owner.mark_idle(-math.inf if is_freed else self._idle_since)
        self.keeper.links.discard(self)
        self.memory = []
        return True


_Link = TypeVar("_Link", bound=Link)


class Links(Keeper, Generic[_Link]):
    """The links of one kind whose memory this process holds."""

    def __init__(self) -> None:
        self.links: set[_Link] = set()


def leave_with(user: object, link: _Link) -> _Link:
    """Have this end leave a link when its user goes."""
    link.keeper.links.add(link)
    weakref.finalize(user, link.leave).atexit = False
    return link


def awaiting(links: Sequence[Link], by_stream: bool = False) -> Await:
    flags = [(link.address(link.theirs), link.rank) for link in links]
    return Await(flags, by_stream)


class Linked(Transport, Generic[_Link]):
    """A transport over links. Making it leases the memory of those that this rank owns.

    Their handles are the `offers`, which the other ends `accept`. A failure travels as its text.
    """

    def __init__(self, owned: list[Edges], others: list[Edges], setting: Setting) -> None:
        super().__init__([], setting)
        self.links: dict[Edges, _Link] = {}
        self.offers: dict[int, list[Any] | str] = {}  # by peer. Plain tuples are quick to pickle.
        self._others = others
        for edges in owned:
            try:
                link = self.links[edges] = self._offer(edges)
                self.offers[edges[0].peer] = [tuple(each.owner.handle) for each in link.memory]
            except Exception as error:
                self.offers[edges[0].peer] = why = cannot_share(setting.context.rank, error)
                self._refuse(edges, why)

    def _offer(self, edges: Edges) -> _Link:
        raise NotImplementedError

    def _accept(self, edges: Edges, offer: list[Any]) -> _Link:
        raise NotImplementedError

    def _slots(self, edge: Edge, link: _Link) -> Slots:
        raise NotImplementedError

    def accept(self, offers: dict[int, list[Any] | str]) -> dict[int, str]:
        """Open the other ends' links. The result says, by peer, why one has failed here."""
        failures = {}
        for edges in self._others:
            peer = edges[0].peer
            if isinstance(offer := offers[peer], str):
                self._refuse(edges, offer)
                continue
            try:
                self.links[edges] = self._accept(edges, offer)
            except Exception as error:
                failures[peer] = cannot_share(self.setting.context.rank, error)
                self._refuse(edges, failures[peer])
        for edges, link in self.links.items():
            link.is_in_plan = True
            self.slots |= {edge: self._slots(edge, link) for edge in edges}
        return failures

    def withdraw(self, failures: dict[int, str]) -> None:
        """Give up the links that the other ends have failed to open."""
        for edges, link in list(self.links.items()):
            if link.is_owner and edges[0].peer in failures:
                link.is_in_plan = False
                link.leave()
                del self.links[edges]
                self._refuse(edges, failures[edges[0].peer])

    def _refuse(self, edges: Edges, why: str) -> None:
        for edge in edges:
            self.refusals[edge] = why
            self.slots.pop(edge, None)
