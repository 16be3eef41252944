"""Pairs each piece with its peer's, and gathers them into edges."""

from collections import defaultdict, deque
from typing import NamedTuple

from datatypes.matching import Contents, contents_match

from ..node.context import Context
from .edge import Edge, memory_of
from .pieces import Piece


class Sent(NamedTuple):
    """What a receiver learns of a piece."""

    number: int
    tag: int
    nbytes: int
    contents: Contents


class Letter(NamedTuple):
    """What a rank tells a peer: itself, the pieces that it sends there, and its two memories."""

    rank: int
    pieces: list[Sent]
    sending_from: str
    receiving_in: str


def matched(context: Context, sends: list[Piece], receives: list[Piece]) -> list[Edge]:
    """The edges that have any bytes. This is collective, and a mismatch raises on every rank."""
    outgoing, incoming = defaultdict[int, list[Piece]](list), defaultdict[int, list[Piece]](list)
    for pieces, by_peer in (sends, outgoing), (receives, incoming):
        for piece in pieces:
            by_peer[context.ranks[piece.rank]].append(piece)

    def letter(peer: int) -> Letter:
        sent = [Sent(p.number, p.tag, p.region.size, p.region._contents()) for p in outgoing[peer]]
        return Letter(context.rank, sent, *map(memory_of, (outgoing[peer], incoming[peer])))

    letters = context.sparse_exchange({peer: letter(peer) for peer in {*outgoing, *incoming}})
    with context.raise_on_all_ranks():
        for peer in sorted({*letters, *incoming}):
            incoming[peer] = _paired(incoming[peer], letters.get(peer))
    edges = []
    for peer, theirs in sorted(letters.items()):
        for sending, pieces in (True, outgoing[peer]), (False, incoming[peer]):
            if pieces := [piece for piece in pieces if piece.region.size]:
                memory = theirs.receiving_in if sending else theirs.sending_from
                edges.append(Edge(peer, sending, pieces, memory, context.node.refusal(peer)))
    return edges


def _paired(receives: list[Piece], letter: Letter | None) -> list[Piece]:
    """The receives from one rank, in the order of its sends."""
    waiting: dict[int, deque[Piece]] = defaultdict(deque)
    for piece in receives:
        waiting[piece.tag].append(piece)
    paired = []
    for sent in letter.pieces if letter else ():
        theirs = f"sends[{sent.number}] of rank {letter and letter.rank}"
        if not waiting[sent.tag]:
            raise ValueError(f"no receive matches {theirs}, which has tag {sent.tag}")
        paired.append(piece := waiting[sent.tag].popleft())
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
        raise ValueError(
            f"no send of rank {left[0].rank} matches receives[{left[0].number}], which has tag "
            f"{left[0].tag}"
        )
    return paired
