from typing import Any

from ...moves.move import Move
from ..kernels.jobs import Job
from .arithmetic import Computation

def enqueue_job(gpu: Any, job: Job, move: Move, stream: int) -> list[object]: ...
def can_combine(move: Move, computation: Computation) -> bool: ...
def enqueue_combination(
    gpu: Any, move: Move, computation: Computation, stream: int
) -> list[object]: ...
