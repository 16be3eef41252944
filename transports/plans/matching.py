"""Pairs each piece with its peer's, and gathers them into edges."""

from collections import defaultdict, deque
from typing import NamedTuple

from datatypes.matching import Contents, contents_match

from ..node.context import Context
from .graph import Edge, End, memory_of
from .pieces import Entry
from .shared import may_stream


class Sent(NamedTuple):
    """What a receiver learns of a piece."""

    number: int
    tag: int
    nbytes: int
    contents: Contents


class Letter(NamedTuple):
    """What a rank tells a peer: itself, the pieces that it sends there, and its two ends."""

    rank: int
    pieces: list[Sent]
    sending: End
    receiving: End


def matched(context: Context, sends: list[Entry], receives: list[Entry]) -> list[Edge]:
    """The edges that have any bytes. This is collective, and a mismatch raises on every rank."""
    outgoing, incoming = defaultdict[int, list[Entry]](list), defaultdict[int, list[Entry]](list)
    for pieces, by_peer in (sends, outgoing), (receives, incoming):
        for piece in pieces:
            by_peer[context.ranks[piece.rank]].append(piece)

    def end(peer: int, sending: bool) -> End:
        entries = (outgoing if sending else incoming)[peer]
        is_neighbour = peer != context.comm.rank and peer in context.node.peers
        return End(memory_of(entries), is_neighbour and may_stream(entries, sending, context))

    def letter(peer: int) -> Letter:
        sent = [Sent(p.number, p.tag, p.region.size, p.region._contents()) for p in outgoing[peer]]
        return Letter(context.rank, sent, end(peer, True), end(peer, False))

    ours = {peer: letter(peer) for peer in {*outgoing, *incoming}}
    letters = context.sparse_exchange(ours)
    with context.raise_on_all_ranks():
        for peer in sorted({*letters, *incoming}):
            incoming[peer] = _paired(incoming[peer], letters.get(peer))
    edges = []
    for peer, theirs in sorted(letters.items()):
        for sending, pieces in (True, outgoing[peer]), (False, incoming[peer]):
            if pieces := [piece for piece in pieces if piece.region.size]:
                sender, receiver = (ours[peer], theirs) if sending else (theirs, ours[peer])
                ends = sender.sending, receiver.receiving
                edges.append(Edge(peer, sending, pieces, ends, context.node.refusal(peer)))
    return edges


def _paired(receives: list[Entry], letter: Letter | None) -> list[Entry]:
    """The receives from one rank, in the order of its sends."""
    waiting: dict[int, deque[Entry]] = defaultdict(deque)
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
