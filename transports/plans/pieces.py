"""The lists of sends and receives that a plan is made from."""

import reprlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.messages.parsing import as_region
from convertor.messages.region import Region
from convertor.tables import checked_scale
from datatypes.arguments import integer, natural


class Piece(NamedTuple):
    """A send or a receive of a plan. A send delivers `scale` times its message's elements.

    A receive multiplies what arrives by its `scale`, before the plan's `op`.
    """

    message: Any
    rank: int
    tag: int = 0
    scale: float = 1


class Entry(NamedTuple):
    """A piece that has been read from its list."""

    region: Region
    rank: int  # the peer's, as the program names it
    tag: int
    scale: float
    number: int  # in its list


def read_pieces(given: Iterable[Any], name: str, order: str | None, peers: int) -> list[Entry]:
    """Those of the list `name`, on a communicator with so many `peers`, without PROC_NULL's."""
    entries = []
    for number, piece in enumerate(given):
        try:
            message, rank, tag, scale = _as_piece(piece)
            rank, tag, scale = (
                integer("the rank", rank),
                natural("the tag", tag),
                checked_scale(scale),
            )
            if rank == MPI.PROC_NULL:
                continue
            if rank == MPI.ANY_SOURCE:
                raise ValueError("the rank must be named, since a plan takes no ANY_SOURCE")
            if not 0 <= rank < peers:
                raise ValueError(f"the rank must be from 0 to {peers - 1} or PROC_NULL, got {rank}")
            entries.append(Entry(as_region(message, order), rank, tag, scale, number))
        except Exception as error:
            raise ValueError(f"{name}[{number}]: {error}") from error
    return entries


def _as_piece(given: Any) -> Piece:
    if isinstance(given, Piece):
        return given
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        return Piece(*given)
    raise TypeError(
        "it must be (message, rank) or (message, rank, tag), or a Piece, got " + reprlib.repr(given)
    )
