"""The flags of one edge within a node, or of two opposite ones, which both ends map.

Each end has a counter. At `Start` of step k, after its packs, it raises that to k. This says that
its bytes for step k are in slot k % 2, and that it has unpacked step k - 1. `Wait` needs both:

    sender      pack into slot k % 2 --> raise k -.     .-> the slot of step k + 1 is free
                                                   \\   /
                                                     X
                                                   /   \\
    receiver    unpacked step k - 1 ---> raise k -'     '-> unpack from slot k % 2
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..node.segment import Segment
from ..node.waiting import move_mpi
from .actions import CLOSED, STATE, Await, Step
from .edge import Edge, Setting

# The words of a link. Each end has two cache lines, which begin with its counter, a word that
# releases the other end's stream from that, and its state.
END_WORDS = 32
LINK_WORDS = 4 * END_WORDS

Edges = tuple[Edge, ...]  # of one link
Opened = TypeVar("Opened")


class Link:
    """One end's view of them, at the beginning of a segment."""

    def __init__(self, segment: Segment, edge: Edge, offered: bool) -> None:
        self.segment, self.words = segment, segment.words(LINK_WORDS)
        self.ours, self.theirs = (END_WORDS, 0) if offered else (0, END_WORDS)
        self.rank, self._process = edge.pieces[0].rank, os.getpid()

    def address(self, word: int) -> int:
        return self.segment.address + 4 * word

    def end(self, state: int = CLOSED) -> None:
        """Tell the peer that no later step will come."""
        if self._process == os.getpid():
            Step.publish(self.address(self.ours + STATE), state | self.words[self.ours + STATE])


def awaiting(links: list[Link], by_stream: bool = False) -> Await:
    flags = [(link.address(link.theirs), link.rank) for link in links]
    return Await(flags, move_mpi, by_stream)


def connect(
    offering: Sequence[Edges],
    accepting: Sequence[Edges],
    setting: Setting,
    offer: Callable[[Edges], tuple[Opened, Any, object]],
    accept: Callable[[Edges, Any], Opened],
) -> dict[Edges, Opened]:
    """The links that both ends have opened. Other edges are told `why` not. This is collective.

    One end's `offer` gives its own link, a letter for the other to `accept`, and what has to last
    until then. A failure travels as its text.
    """
    opened, letters, offered, context = {}, {}, [], setting.context

    def failure(error: Exception) -> str:
        return f"rank {context.rank} could not share memory: {error}"

    for edges in offering:
        try:
            opened[edges], letters[edges[0].peer], kept = offer(edges)
            offered.append(kept)
        except Exception as error:
            letters[edges[0].peer] = failure(error)
    letters, answers = context.swap(letters), {}
    for edges in accepting:
        peer = edges[0].peer
        answers[peer] = letters[peer] if isinstance(letters[peer], str) else ""
        try:
            if not answers[peer]:
                opened[edges] = accept(edges, letters[peer])
        except Exception as error:
            answers[peer] = failure(error)
    for links, failures in (accepting, answers), (offering, context.swap(answers)):
        for edges in (each for each in links if failures[each[0].peer]):
            opened.pop(edges, None)
            for edge in edges:
                edge.why = failures[edge.peer]
    return opened
