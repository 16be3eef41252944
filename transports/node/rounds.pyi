from collections.abc import Sequence
from typing import Any, Self

from mpi4py import MPI
from typing_extensions import disjoint_base

EXCHANGE_TAGS: int
ROUND_TAGS: int

@disjoint_base
class Round:
    def __init__(self, comm: MPI.Intracomm, rank: int) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

@disjoint_base
class Reduction(Round):
    numbers: list[int]
    def __init__(self, comm: MPI.Intracomm, rank: int, numbers: Sequence[int]) -> None: ...

@disjoint_base
class SparseExchange(Reduction):
    letters: dict[int, Any]
    def __init__(
        self, comm: MPI.Intracomm, rank: int, numbers: Sequence[int], tag: int
    ) -> None: ...

@disjoint_base
class Gathering(Round):
    tells: Any
    told: list[Any]
    letters: dict[int, Any]
