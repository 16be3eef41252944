from collections.abc import Iterable, Sequence

from datatypes.layout import Indices

_Numbers = Sequence[int]

def table_of(
    starts: list[_Numbers], shapes: list[_Numbers], widths: list[tuple[int, int]]
) -> bytes: ...
def pieces_between(
    had: tuple[bytes, list[int]],
    wanted: tuple[bytes, list[int]],
    rank: int,
    periods: _Numbers,
    corners: bool = True,
) -> tuple[dict[int, Indices], dict[int, Indices]]: ...
def volumes(pieces: Indices) -> list[int]: ...
def first_overlap(
    table: bytes, count: int, blocks: Iterable[int], periods: _Numbers
) -> tuple[int, int, list[int], list[int]] | None: ...
