"""The flags of an edge within a node, which both ends map.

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
from collections.abc import Callable
from typing import Any, TypeVar

from ..node.segment import Segment
from .actions import CLOSED, Await, Step
from .edge import Edge, Setting

# The words of a link. Each end has two cache lines, which begin with its counter and its state.
END_WORDS, STATE = 32, 1
LINK_WORDS = 4 * END_WORDS

Opened = TypeVar("Opened")


class Link:
    """One end's view of them, at the beginning of a segment."""

    def __init__(self, segment: Segment, edge: Edge) -> None:
        self.segment, self.words = segment, segment.words(LINK_WORDS)
        self.ours, self.theirs = (0, END_WORDS) if edge.sending else (END_WORDS, 0)
        self.rank, self._process = edge.pieces[0].rank, os.getpid()

    def address(self, word: int) -> int:
        return self.segment.address + 4 * word

    def end(self, state: int = CLOSED) -> None:
        """Tell the peer that no later step will come."""
        if self._process == os.getpid():
            Step.publish(self.address(self.ours + STATE), state | self.words[self.ours + STATE])


def awaiting(links: list[Link], setting: Setting, by_stream: bool = False) -> Await:
    flags = [(link.address(link.theirs), link.rank) for link in links]
    return Await(flags, setting.context.comm.Iprobe, by_stream)


def connect(
    edges: list[Edge],
    setting: Setting,
    offer: Callable[[Edge], tuple[Opened, Any, object]],
    accept: Callable[[Edge, Any], Opened],
) -> dict[Edge, Opened]:
    """What both ends have opened, by edge. The other edges are told `why` not. This is collective.

    A receiver's `offer` gives its own end, a letter for the sender to `accept`, and what has to
    last until then.
    """
    opened, letters, offered, context = {}, {}, [], setting.context

    def failure(error: Exception) -> str:
        return f"rank {context.rank} could not share memory: {error}"

    for edge in (each for each in edges if not each.sending):
        try:
            opened[edge], letters[edge.peer], kept = offer(edge)
            offered.append(kept)
        except Exception as error:
            edge.why = letters[edge.peer] = failure(error)
    letters, answers = context.swap(letters), {}
    for edge in (each for each in edges if each.sending):
        if isinstance(letter := letters[edge.peer], str):
            edge.why = letter
            continue
        try:
            opened[edge], answers[edge.peer] = accept(edge, letter), ""
        except Exception as error:
            edge.why = answers[edge.peer] = failure(error)
    answers = context.swap(answers)
    for edge in (each for each in list(opened) if not each.sending):
        if answers[edge.peer]:
            edge.why = answers[edge.peer]
            del opened[edge]
    return opened
