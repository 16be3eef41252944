from typing import Any

from ...memory.in_flight import Completion
from ...memory.pointer import Pointer
from ..kernels.jobs import Job
from ..module import Move

class Launch:
    def __init__(self, gpu: Any, job: Job, move: Move, others: list[Pointer]) -> None: ...
    def __call__(self) -> Completion: ...
