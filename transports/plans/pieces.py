"""The lists of sends and receives that a plan is made from."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from convertor.messages.parsing import as_region
from convertor.messages.region import Region
from datatypes.arguments import integer, natural


class Piece(NamedTuple):
    region: Region
    rank: int  # the peer's, as the program names it
    tag: int
    number: int  # in its list

    @property
    def parts(self) -> Sequence[Region]:
        """Its regions that each lie in one buffer. None of them is empty."""
        return self.region._parts or [self.region] * (self.region.size > 0)


def read_pieces(given: Iterable[Any], name: str, order: str | None, peers: int) -> list[Piece]:
    """Those of the list `name`, on a communicator with so many `peers`, without PROC_NULL's."""
    pieces = []
    for number, entry in enumerate(given):
        try:
            if not (isinstance(entry, tuple | list) and len(entry) in (2, 3)):
                shown = reprlib.repr(entry)
                raise TypeError(f"it must be (message, rank) or (message, rank, tag), got {shown}")
            rank = integer("the rank", entry[1])
            tag = natural("the tag", entry[2]) if len(entry) > 2 else 0
            if rank == MPI.PROC_NULL:
                continue
            if rank == MPI.ANY_SOURCE:
                raise ValueError("the rank must be named, since a plan takes no ANY_SOURCE")
            if not 0 <= rank < peers:
                raise ValueError(f"the rank must be from 0 to {peers - 1} or PROC_NULL, got {rank}")
            pieces.append(Piece(as_region(entry[0], order), rank, tag, number))
        except Exception as error:
            raise ValueError(f"{name}[{number}]: {error}") from error
    return pieces
