from collections.abc import Sequence
from typing import Any, Self

from mpi4py import MPI

EXCHANGE_TAGS: int
ROUND_TAGS: int

class Round:
    def __init__(self, comm: MPI.Intracomm, rank: int) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

class Reduction(Round):
    numbers: list[int]
    def __init__(self, comm: MPI.Intracomm, rank: int, numbers: Sequence[int]) -> None: ...

class SparseExchange(Reduction):
    letters: dict[int, Any]
    def __init__(
        self, comm: MPI.Intracomm, rank: int, numbers: Sequence[int], tag: int
    ) -> None: ...

class Gathering(Round):
    tells: Any
    told: list[Any]
    letters: dict[int, Any]
