from typing import Any

from ..kernels.jobs import Job
from ..module import Move

def enqueue_job(gpu: Any, job: Job, move: Move, stream: int) -> list[object]: ...
