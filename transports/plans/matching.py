"""Pairs each piece of an `Exchange_init` with its peer's, and gathers them into edges."""

from collections import defaultdict, deque
from typing import NamedTuple

from convertor.memory.device import Device
from datatypes.matching import Contents, contents_match

from ..node.context import Context
from .graph import Edge, memory_of
from .parts import Group
from .pieces import Entry

Listed = list[tuple[Entry, Group]]  # pieces as they were given, and as they lie


class Sent(NamedTuple):
    """What a receiver learns of a piece."""

    number: int
    tag: int
    nbytes: int
    contents: Contents


class Letter(NamedTuple):
    """What a rank tells a peer: itself, the pieces that it sends there, and where its ends lie."""

    rank: int
    pieces: list[Sent]
    sending_memory: str
    receiving_memory: str


class Matching:
    """The pieces of one rank. It sends its `letters`, and finds its `edges` from the peers'."""

    def __init__(self, context: Context, sends: Listed, receives: Listed) -> None:
        self._context = context
        self._outgoing, self._incoming = (
            defaultdict[int, Listed](list),
            defaultdict[int, Listed](list),
        )
        for pieces, by_peer in (sends, self._outgoing), (receives, self._incoming):
            for entry, group in pieces:
                by_peer[context.ranks[entry.rank]].append((entry, group))

    def letters(self) -> dict[int, Letter]:
        return {peer: self._letter(peer) for peer in {*self._outgoing, *self._incoming}}

    def _letter(self, peer: int) -> Letter:
        sends, receives = self._outgoing[peer], self._incoming[peer]
        sent = [Sent(p.number, p.tag, p.region.size, p.region._contents()) for p, _ in sends]
        return Letter(self._context.rank, sent, *map(memory_of, map(_devices, (sends, receives))))

    def edges(self, letters: dict[int, Letter]) -> dict[Edge, list[Group]]:
        """Those that have any bytes, with a group for each piece. A mismatch raises."""
        found = {}
        for peer in sorted({*letters, *self._incoming}):
            letter = letters.get(peer)
            receives = _paired(self._incoming[peer], letter)
            if letter is None:  # so the peer reports the sends that it lacks
                continue
            for sending, listed in (True, self._outgoing[peer]), (False, receives):
                if pieces := [(entry, group) for entry, group in listed if entry.region.size]:
                    sizes = [[entry.region.size] for entry, _ in pieces]
                    theirs = letter.receiving_memory if sending else letter.sending_memory
                    rank = pieces[0][0].rank
                    edge = Edge(self._context, rank, sending, sizes, _devices(pieces), theirs)
                    found[edge] = [group for _, group in pieces]
        return found


def _devices(pieces: Listed) -> set[Device | None]:
    return {part.device for _, group in pieces for part in group.parts}


def _paired(receives: Listed, letter: Letter | None) -> Listed:
    """The receives from one rank, in the order of its sends."""
    waiting: dict[int, deque[tuple[Entry, Group]]] = defaultdict(deque)
    for piece, group in receives:
        waiting[piece.tag].append((piece, group))
    paired = []
    for sent in letter.pieces if letter else ():
        theirs = f"sends[{sent.number}] of rank {letter and letter.rank}"
        if not waiting[sent.tag]:
            raise ValueError(f"no receive matches {theirs}, which has tag {sent.tag}")
        paired.append(waiting[sent.tag].popleft())
        piece, _ = paired[-1]
        if piece.region.size != sent.nbytes:
            raise ValueError(
                f"receives[{piece.number}] has {piece.region.size} bytes, but its match, {theirs}, "
                f"has {sent.nbytes}"
            )
        if sent.nbytes and not contents_match(ours := piece.region._contents(), sent.contents):
            one, other = (", ".join({str(i): 0 for i, _ in side}) for side in (ours, sent.contents))
            raise ValueError(
                f"receives[{piece.number}] has elements of {one}, but its match, {theirs}, has "
                f'{other}; convert one with astype, or pass array.view("u1")'
            )
    for left in filter(None, waiting.values()):
        piece, _ = left[0]
        raise ValueError(
            f"no send of rank {piece.rank} matches receives[{piece.number}], which has tag "
            f"{piece.tag}"
        )
    return paired
